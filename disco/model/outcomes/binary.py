"""An outcome of 0 or 1: Bernoulli."""

from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.special import ndtri

from disco.data.profile import Outcome
from disco.model.outcomes.family import TINY, Family, Forecast, LatentScore, Normal, Parameters, ndtr


class Binary(Family, frozen=True):
    kind: Literal["binary"] = "binary"
    limits: tuple[float, float] = (0, 1)
    base_logit: float
    # The networks describe the rarer value, so that a fit of 1 - y starts from the mirror image of one of y.
    sign: Literal[1, -1] = 1
    bounds = (TINY, 1 - TINY)

    @classmethod
    def of(cls, outcome: Outcome) -> Self | None:
        if not outcome.binary:
            return None
        return cls.of_nonzero(outcome).model_copy(update={"sign": 1 if outcome.zeros >= 0.5 else -1})

    @classmethod
    def of_nonzero(cls, outcome: Outcome) -> Self:
        """For whether any outcome is above zero."""
        return cls(base_logit=float(np.log((1 - outcome.zeros + TINY) / (outcome.zeros + TINY))))

    @property
    def direction(self) -> int:
        return self.sign

    def loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        logit = self.base_logit + self.sign * parameters.logit
        return binary_cross_entropy_with_logits(logit, (y > 0).float().expand_as(logit), reduction="none")

    def forecast(self, parameters: Parameters) -> Forecast:
        chance = self.unlink(parameters.logit)
        return Forecast(chance, chance.new_ones(()).expand_as(chance), chance)

    def link(self, mean: Tensor) -> Tensor:
        return self.sign * (mean.logit() - self.base_logit)

    def unlink(self, linked: Tensor) -> Tensor:
        return torch.sigmoid(self.base_logit + self.sign * linked).clamp(*self.bounds)

    def link_derivative(self, mean: Tensor) -> Tensor:
        return mean * (1 - mean)

    def noise(self, forecast: Forecast) -> Tensor:
        return self.link_derivative(forecast.mean).sqrt()

    def score(self, forecast: Forecast, y: Tensor) -> LatentScore:
        return LatentScore(-ndtri(forecast.mean), 2 * y - 1)

    def outcome(self, forecast: Forecast, score: Tensor) -> Tensor:
        return torch.gt(score, -ndtri(forecast.mean)).float()

    def expectation(self, forecast: Forecast, belief: Normal) -> Tensor:
        return ndtr((belief.mean + ndtri(forecast.mean)) / belief.deviation)

    def rank_preserving(self, forecast: Forecast, factual: Forecast, y: Tensor) -> Tensor:
        was = factual.mean
        return torch.where(y > 0, forecast.mean / was, (forecast.mean - was) / (1 - was)).clamp(0, 1)
