"""Bayesian regression on the wide path's terms, from sums that every worker adds to. Start at `fitting`."""
