"""The nightly run: Ray Train, Ray Data, MLflow, the report and the command line."""
