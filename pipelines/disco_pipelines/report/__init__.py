"""The night's report: one HTML page that needs nothing outside itself."""

from disco_pipelines.report.figures import uplift_figures
from disco_pipelines.report.page import render

__all__ = ["render", "uplift_figures"]
