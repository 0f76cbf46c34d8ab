"""The night's report: one HTML page that needs nothing outside itself."""

from disco_pipelines.report.figures import uplift_figures
from disco_pipelines.report.page import cautions, render

__all__ = ["cautions", "render", "uplift_figures"]
