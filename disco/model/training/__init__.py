"""Fitting the networks. `phases` gives the order, and `loop` runs each phase."""
