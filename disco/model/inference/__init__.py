"""Answers from trained networks."""
