"""Spark jobs that turn a platform's tables into the prepared tables."""
