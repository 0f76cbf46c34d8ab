"""An amount that is often zero: zero-inflated log-normal.

A refund counts as no order in this distribution. Calibration and the wide path take it off the mean.
"""

from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtri

from disco.data.profile import Outcome
from disco.model.outcomes.binary import Binary
from disco.model.outcomes.continuous import Continuous, scaled_error, soft_log_spread
from disco.model.outcomes.family import TINY, Factor, Family, Forecast, LatentScore, Normal, Parameters, ndtr

MIN_ZEROS = 0.2
MAX_REFUNDS = 0.2  # of all the money that changed hands
MAX_SCORE = 4.5  # a rarer order than this many deviations may be winsorised


class Revenue(Family, frozen=True):
    kind: Literal["revenue"] = "revenue"
    buys: Binary
    log_order: Continuous
    bounds = (TINY**2, np.inf)
    parts = 2  # those who order often need not order much

    @classmethod
    def of(cls, outcome: Outcome) -> Self | None:
        if outcome.refunds > MAX_REFUNDS or outcome.zeros < MIN_ZEROS:
            return None
        logs = outcome.log_positives
        # From quantiles, because one huge order would move a standard deviation.
        median, high = logs.quantile(0.5), logs.quantile(0.975)
        limits = outcome.widen(0, float(np.exp(median + (high - median) * MAX_SCORE / 1.96)))
        log_order = Continuous(centre=logs.mean, unit=max(logs.deviation, 0.01))
        return cls(limits=limits, buys=Binary.of_nonzero(outcome), log_order=log_order)

    def loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        amount = self.log_order.loss(parameters, y.log().masked_fill(y <= 0, self.log_order.centre))
        return self.buys.loss(parameters, y) + amount * (y > 0)

    def mean_loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        # The gamma deviance fits the mean order. The second term keeps the spread around it.
        (log_mean, spread), unit = self._order(parameters), self.log_order.unit
        excess = y.log().masked_fill(y <= 0, self.log_order.centre) - log_mean
        deviance = (excess.exp() - excess - 1) / unit**2
        amount = deviance + scaled_error((excess + spread**2 / 2).detach() / unit, spread / unit)
        return self.buys.loss(parameters, y) + amount * (y > 0)

    def noise(self, forecast: Forecast) -> Tensor:
        return forecast.mean * (forecast.spread.square().exp() / forecast.chance - 1).sqrt()

    def factors(self, forecast: Forecast, y: Tensor) -> list[Factor]:
        """Whether there was an order, and the log of its size."""
        bought = y > 0
        return [
            Factor(forecast.chance, bought.float(), torch.ones_like(bought)),
            Factor(_log_median(forecast), y.clamp_min(TINY**2).log(), bought),
        ]

    def part_scores(self, forecast: Forecast, y: Tensor) -> tuple[LatentScore, Tensor]:
        chance, size = self.factors(forecast, y)
        buys = self.buys.score(forecast._replace(mean=chance.expected), chance.observed)
        rank = (size.observed - size.expected) / forecast.spread * size.counts
        score = LatentScore(torch.stack([buys.edge, rank]), torch.stack([buys.side, torch.zeros_like(y)]))
        return score, torch.stack([chance.counts, size.counts])

    def given_parts(self, forecast: Forecast, beliefs: Normal) -> tuple[Forecast, Normal]:
        buys, size = (Normal(*parts) for parts in zip(*beliefs, strict=True))
        chance = self.buys.expectation(forecast._replace(mean=forecast.chance), buys).clamp(*self.buys.bounds)
        spread = forecast.spread * size.deviation
        order = torch.exp(_log_median(forecast) + forecast.spread * size.mean + spread**2 / 2)
        mean = chance * order.clamp_max(self.limits[1])
        return Forecast(mean, spread, chance), Normal(torch.zeros_like(mean), torch.ones_like(mean))

    def forecast(self, parameters: Parameters) -> Forecast:
        chance, (log_mean, spread) = self.buys.unlink(parameters.logit), self._order(parameters)
        return Forecast(chance * log_mean.exp().clamp_max(self.limits[1]), spread, chance)

    def _order(self, parameters: Parameters) -> tuple[Tensor, Tensor]:
        """The log of the mean positive outcome, and the deviation of its log."""
        spread = self.log_order.unit * soft_log_spread(parameters).clamp_max(0.5).exp()
        return self.log_order.unlink(parameters.location) + spread**2 / 2, spread

    def link(self, mean: Tensor) -> Tensor:
        return mean.clamp_min(self.bounds[0]).log() - self.log_order.centre

    def unlink(self, linked: Tensor) -> Tensor:
        return torch.exp(self.log_order.centre + linked).clamp(self.bounds[0], self.limits[1])

    def link_derivative(self, mean: Tensor) -> Tensor:
        return mean

    def score(self, forecast: Forecast, y: Tensor) -> LatentScore:
        rank = (y.clamp_min(TINY**2).log() - _log_median(forecast)) / forecast.spread
        above = torch.where(y > 0, ndtr(-rank.clamp(-MAX_SCORE, 7)), 1)
        return LatentScore(-ndtri(forecast.chance * above), -(y <= 0).float())

    def outcome(self, forecast: Forecast, score: Tensor) -> Tensor:
        above = ndtr(-score.double()) / forecast.chance
        rank: Tensor = -ndtri(above.clamp(TINY**2, 1 - TINY)).float()
        return torch.exp(_log_median(forecast) + forecast.spread * rank) * (above < 1)

    def expectation(self, forecast: Forecast, belief: Normal) -> Tensor:
        # Gauss-Hermite over the positive part, where the integrand is smooth.
        chance = ndtr((belief.mean + ndtri(forecast.chance)) / belief.deviation).clamp_min(TINY**2)
        total = torch.zeros_like(chance)
        for node, weight in zip(*np.polynomial.hermite_e.hermegauss(9), strict=True):
            score = belief.mean - belief.deviation * ndtri(chance * ndtr(torch.tensor(-node)).item())
            total = total + weight / np.sqrt(2 * np.pi) * self.outcome(forecast, score)
        return chance * total

    def mode(self, forecast: Forecast, belief: Normal) -> Tensor:
        # Any one amount has no probability, and zero always has some.
        return torch.zeros_like(forecast.mean)

    def rank_preserving(self, forecast: Forecast, factual: Forecast, y: Tensor) -> Tensor:
        score = self.score(factual, y)
        was = ndtr(-score.edge)
        rank = -ndtri((was / forecast.chance).clamp_max(1))
        below = forecast.mean * ndtr(rank - forecast.spread) / (1 - was)
        return torch.where(score.side == 0, self.outcome(forecast, score.edge), below)


def _log_median(forecast: Forecast) -> Tensor:
    return (forecast.mean / forecast.chance).log() - forecast.spread**2 / 2
