"""An outcome of 0 or 1: Bernoulli."""

from typing import Literal, Self

import torch
from torch import Tensor
from torch.special import ndtri

from disco.data.profile import Outcome
from disco.model.outcomes.family import (
    TINY,
    Family,
    Forecast,
    LatentScore,
    Normal,
    Parameters,
    logit_of_nonzero,
    ndtr,
    nonzero_loss,
)


class Binary(Family, frozen=True):
    kind: Literal["binary"] = "binary"
    base_logit: float
    bounds = (TINY, 1 - TINY)

    @classmethod
    def of(cls, outcome: Outcome) -> Self | None:
        return cls(base_logit=logit_of_nonzero(outcome)) if outcome.binary else None

    def loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        return nonzero_loss(self.base_logit + parameters.logit, y)

    def forecast(self, parameters: Parameters) -> Forecast:
        chance = self.unlink(parameters.logit)
        return Forecast(chance, chance.new_ones(()).expand_as(chance), chance)

    def link(self, mean: Tensor) -> Tensor:
        return mean.logit() - self.base_logit

    def unlink(self, linked: Tensor) -> Tensor:
        return torch.sigmoid(self.base_logit + linked).clamp(*self.bounds)

    def link_derivative(self, mean: Tensor) -> Tensor:
        return mean * (1 - mean)

    def score(self, forecast: Forecast, y: Tensor) -> LatentScore:
        return LatentScore(-ndtri(forecast.mean), 2 * y - 1)

    def outcome(self, forecast: Forecast, score: Tensor) -> Tensor:
        return torch.gt(score, -ndtri(forecast.mean)).float()

    def expectation(self, forecast: Forecast, belief: Normal) -> Tensor:
        return ndtr((belief.mean + ndtri(forecast.mean)) / belief.deviation)

    def rank_preserving(self, forecast: Forecast, score: LatentScore) -> Tensor:
        was = ndtr(-score.edge)
        return torch.where(score.side > 0, forecast.mean / was, (forecast.mean - was) / (1 - was)).clamp(0, 1)
