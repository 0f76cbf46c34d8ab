"""How well a score ranks users by their response, measured on an experiment."""

from disco.metrics.estimate import Estimate
from disco.metrics.ranking import auuc, average_effect, normalised_auuc, uplift_curve

__all__ = ["Estimate", "auuc", "average_effect", "normalised_auuc", "uplift_curve"]
