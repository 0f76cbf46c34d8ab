"""The `disco` command, and what it prints."""
