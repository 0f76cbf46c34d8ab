"""A small whole number, such as orders in a week: negative binomial."""

import math
from collections.abc import Iterator
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtri

from disco.data.profile import Outcome
from disco.model.outcomes.family import TINY, Family, Forecast, LatentScore, Normal, Parameters, ndtr
from disco.model.outcomes.revenue import MIN_ZEROS

MAX_COUNT = 200  # Layer 3 sums over every value
MAX_USUAL_ORDERS = 5  # among many zeros, a larger median is money in whole units
MIN_DISPERSION = 1e-3  # near enough to Poisson, and float32 can still take the log-gamma of its inverse


class Count(Family, frozen=True):
    """The variance is mean + spread * mean^2."""

    kind: Literal["count"] = "count"
    log_mean: float
    bounds = (TINY, np.inf)

    @classmethod
    def of(cls, outcome: Outcome) -> Self | None:
        values = outcome.values
        limits = outcome.widen(0, 3 * values.quantile(0.999) + 10)
        suits = (
            outcome.whole
            and outcome.lowest >= 0
            and limits[1] <= MAX_COUNT
            and values.distinct > values.quantile(0.99) / 2  # unlike a few prices
            and values.deviation**2 > 0.9 * values.mean  # unlike a rating
            and (outcome.zeros < MIN_ZEROS or outcome.log_positives.quantile(0.5) <= np.log(MAX_USUAL_ORDERS))
        )
        return cls(limits=limits, log_mean=math.log(min(values.mean, limits[1]))) if suits else None

    def loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        mean, dispersion, _ = self.forecast(parameters)
        size, odds = 1 / dispersion, mean * dispersion
        return size.lgamma() - (y + size).lgamma() + (y + size) * odds.log1p() - y * odds.log()

    def forecast(self, parameters: Parameters) -> Forecast:
        mean, dispersion = self.unlink(parameters.location), (parameters.log_spread.clamp_max(5) - 1).exp()
        return Forecast(mean, dispersion + MIN_DISPERSION, mean.new_ones(()).expand_as(mean))

    def link(self, mean: Tensor) -> Tensor:
        return mean.log() - self.log_mean

    def unlink(self, linked: Tensor) -> Tensor:
        return (self.log_mean + linked).clamp(math.log(TINY), math.log(self.limits[1])).exp()

    def link_derivative(self, mean: Tensor) -> Tensor:
        return mean

    def noise(self, forecast: Forecast) -> Tensor:
        return (forecast.mean * (1 + forecast.spread * forecast.mean)).sqrt()

    def score(self, forecast: Forecast, y: Tensor) -> LatentScore:
        """A count above zero is a short range of scores, for which its median stands."""
        at_least, above = self._tails(forecast, y)
        return LatentScore(_edge(torch.where(y > 0, (at_least + above) / 2, above)), -(y <= 0).float())

    def outcome(self, forecast: Forecast, score: Tensor) -> Tensor:
        rank = ndtr(-score)
        return sum(((above > rank).float() for above in self._survival(forecast)), torch.tensor(0.0))

    def expectation(self, forecast: Forecast, belief: Normal) -> Tensor:
        return sum(self._believed(forecast, belief), torch.tensor(0.0))

    def mode(self, forecast: Forecast, belief: Normal) -> Tensor:
        mode = most = torch.zeros_like(forecast.mean)
        at_least = torch.ones_like(most)
        for count, above in enumerate(self._believed(forecast, belief)):
            mode = torch.where(at_least - above > most, count, mode)
            most, at_least = torch.maximum(most, at_least - above), above
        return mode

    def rank_preserving(self, forecast: Forecast, factual: Forecast, y: Tensor) -> Tensor:
        at_least, above = self._tails(factual, y)
        width = (at_least - above).clamp_min(TINY**5)
        shares = (((chance - above) / width).clamp(0, 1) for chance in self._survival(forecast))
        return sum(shares, torch.tensor(0.0))

    def _survival(self, forecast: Forecast) -> Iterator[Tensor]:
        """P(Y > k) for k = 0, 1, ... In float64, because the tail is a difference from 1."""
        size, odds = 1 / forecast.spread.double(), (forecast.mean * forecast.spread).double()
        chance, ratio = (1 + odds) ** -size, odds / (1 + odds)
        above = 1 - chance
        for count in range(int(2 * self.limits[1])):
            yield above.float()
            if above.is_cpu and not above.gt(TINY**2).any():  # a CUDA graph cannot stop early
                return
            chance = chance * ratio * (count + size) / (count + 1)
            above = (above - chance).clamp_min(0)

    def _believed(self, forecast: Forecast, belief: Normal) -> Iterator[Tensor]:
        """P(Y > k) when the latent score has this distribution."""
        return (ndtr((belief.mean - _edge(above)) / belief.deviation) for above in self._survival(forecast))

    def _tails(self, forecast: Forecast, y: Tensor) -> tuple[Tensor, Tensor]:
        """P(Y >= y) and P(Y > y). A count too far out to tell apart is taken for the last that can be."""
        at_least = above = torch.ones_like(forecast.mean)
        for count, chance in enumerate(self._survival(forecast)):
            reached = (y.clamp_min(0) >= count) & (above > TINY / 1000)
            at_least, above = torch.where(reached, above, at_least), torch.where(reached, chance, above)
        return at_least, above


def _edge(above: Tensor) -> Tensor:
    """The score that is exceeded with this probability."""
    edge: Tensor = -ndtri(above.clamp(TINY**2, 1 - TINY))
    return edge
