"""A file for each stage. `table.py` declares them, and `disco_pipelines.runner` runs them."""
