"""Simulated experiments whose true answers are known."""
