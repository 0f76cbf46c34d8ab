"""One night: its stages, their working files, and what it publishes."""
