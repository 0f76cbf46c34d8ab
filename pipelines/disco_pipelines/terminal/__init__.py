"""What the user sees: the command line, progress and summaries."""
