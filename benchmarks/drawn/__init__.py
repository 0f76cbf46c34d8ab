"""Worlds drawn at random, so that a model cannot be tuned to one shape of data."""
