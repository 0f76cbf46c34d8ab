"""Turns each user's gains and costs into one arm, within the budget."""
