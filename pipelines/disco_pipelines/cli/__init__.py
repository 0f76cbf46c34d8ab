"""The `disco` command, and what it prints."""

from disco_pipelines.cli.app import main

__all__ = ["main"]
