"""Any number: normal, with a spread that depends on x and t."""

from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from disco.data.profile import Outcome, moments_of
from disco.model.outcomes.family import (
    Family,
    Forecast,
    LatentScore,
    Normal,
    Parameters,
    floored_log_spread,
    gaussian_loss,
    scaled_error,
    winsorising_limits,
)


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
        return cls(
            limits=winsorising_limits(low - reach, high + reach, outcome),
            centre=centre,
            unit=deviation or 1.0,
        )

    def loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        return gaussian_loss(parameters, (y - self.centre) / self.unit)

    def mean_loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        return scaled_error(
            (y - self.centre) / self.unit - parameters.location, floored_log_spread(parameters).exp()
        )

    def forecast(self, parameters: Parameters) -> Forecast:
        mean = self.unlink(parameters.location)
        return Forecast(
            mean, self.unit * floored_log_spread(parameters).exp(), mean.new_ones(()).expand_as(mean)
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
