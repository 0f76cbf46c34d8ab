"""Measures models on held-out users, and decides on promotion and on holding a list back."""
