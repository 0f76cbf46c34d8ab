"""The doors from a notebook to the logic that the pipeline runs."""
