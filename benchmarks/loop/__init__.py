"""Sixty nights of the loop in memory, on a platform whose truth is known."""
