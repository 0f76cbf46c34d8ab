"""Combines exposures, users and events, as they stood at each time."""
