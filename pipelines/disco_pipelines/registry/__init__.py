"""MLflow: a run for each night, and the registered model with its aliases."""
