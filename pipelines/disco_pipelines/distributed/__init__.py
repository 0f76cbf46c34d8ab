"""The jobs that run on Ray Train and Ray Data."""
