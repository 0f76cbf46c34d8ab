"""Whole nights, timed through the command."""
