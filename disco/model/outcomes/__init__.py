"""The outcome families."""
