"""Any number: normal, with a spread that depends on x and t."""

from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from disco.data.profile import Outcome, moments_of
from disco.model.outcomes.family import Family, Forecast, LatentScore, Normal, Parameters


class Continuous(Family, frozen=True):
    kind: Literal["continuous"] = "continuous"
    centre: float
    unit: float
    bounds = (-np.inf, np.inf)

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        low, high = outcome.values.quantile(0.001), outcome.values.quantile(0.999)
        reach = 3 * (high - low) or np.inf
        centre, deviation = moments_of(np.clip(outcome.values.quantiles, low - reach, high + reach))
        return cls(limits=outcome.widen(low - reach, high + reach), centre=centre, unit=deviation or 1.0)

    def loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        log_spread = soft_log_spread(parameters)
        return 0.5 * ((self.link(y) - parameters.location) * torch.exp(-log_spread)) ** 2 + log_spread

    def mean_loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        return scaled_error(self.link(y) - parameters.location, soft_log_spread(parameters).exp())

    def forecast(self, parameters: Parameters) -> Forecast:
        mean = self.unlink(parameters.location)
        return Forecast(
            mean, self.unit * soft_log_spread(parameters).exp(), mean.new_ones(()).expand_as(mean)
        )

    def link(self, mean: Tensor) -> Tensor:
        return (mean - self.centre) / self.unit

    def unlink(self, linked: Tensor) -> Tensor:
        return self.centre + self.unit * linked

    def link_derivative(self, mean: Tensor) -> Tensor:
        return torch.ones_like(mean)

    def score(self, forecast: Forecast, y: Tensor) -> LatentScore:
        return LatentScore((y - forecast.mean) / forecast.spread, torch.zeros_like(y))

    def outcome(self, forecast: Forecast, score: Tensor) -> Tensor:
        return forecast.mean + forecast.spread * score

    def expectation(self, forecast: Forecast, belief: Normal) -> Tensor:
        return self.outcome(forecast, belief.mean)


def soft_log_spread(parameters: Parameters) -> Tensor:
    """Softly floored, so that an outcome with no noise cannot send the likelihood to infinity."""
    return softplus(parameters.log_spread + 4) - 4


def scaled_error(error: Tensor, spread: Tensor) -> Tensor:
    """Has the normal likelihood's minimum, but a gradient that does not shrink as the spread grows."""
    return 0.5 * (error**2 / spread + spread)
