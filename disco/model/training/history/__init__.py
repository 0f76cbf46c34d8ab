"""Learning HistoryNet, from `steps.py`."""
