"""Continuous, binary and revenue outcomes.

Each is a rising function of one standard normal *score*, which is part trait and part luck. That keeps
Layer 3 the same for all three: evidence moves the score's distribution, and the family maps it to outcomes.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus
from torch.special import log_ndtr, ndtri

from disco.data.profile import Outcome, moments_of
from disco.model.nn.networks import Parameters

Kind = Literal["continuous", "binary", "revenue"]

TINY = 1e-6
FARTHEST_SCORE = 4.5  # an order further out than this counts as if it were here
REVENUE_ZEROS = 0.2
COMMON_RATE = 0.1


class Forecast(NamedTuple):
    """The distribution of Y(t) given x."""

    mean: Tensor
    spread: Tensor  # of the outcome; for revenue, of the log of a positive outcome
    chance: Tensor  # of an outcome above zero, for revenue


class Normal(NamedTuple):
    mean: Tensor
    deviation: Tensor


class Score(NamedTuple):
    """What an outcome says about its score: that it is `edge` (side 0), above it (1) or below it (-1)."""

    edge: Tensor
    side: Tensor

    def moments(self) -> tuple[Tensor, Tensor]:
        hazard = torch.exp(-0.5 * self.edge**2 - log_ndtr(-self.side * self.edge)) / np.sqrt(2 * np.pi)
        mean = torch.where(self.side == 0, self.edge, self.side * hazard)
        return mean, self.side.abs() * (1 - mean * (mean - self.edge)).clamp(0, 1)

    def loss(self, belief: Normal) -> Tensor:
        """The negative log-likelihood, up to a constant."""
        distance = (self.edge - belief.mean) / belief.deviation
        return torch.where(
            self.side == 0, _normal_loss(distance, belief.deviation.log()), -log_ndtr(-self.side * distance)
        )


class Family(ABC):
    kind: ClassVar[Kind]
    bounds: ClassVar[tuple[float, float]]  # of the mean
    fences: tuple[float, float] = (0, 1)

    @abstractmethod
    def loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        """Each member's negative log-likelihood of each row."""

    @abstractmethod
    def forecast(self, parameters: Parameters) -> Forecast: ...

    @abstractmethod
    def link(self, mean: Tensor) -> Tensor:
        """The mean on a scale with no bounds."""

    @abstractmethod
    def unlink(self, linked: Tensor) -> Tensor: ...

    @abstractmethod
    def lever(self, mean: Tensor) -> Tensor:
        """How fast the mean moves with the network's output."""

    @abstractmethod
    def score(self, forecast: Forecast, y: Tensor) -> Score: ...

    @abstractmethod
    def outcome(self, forecast: Forecast, score: Tensor) -> Tensor: ...

    @abstractmethod
    def expectation(self, forecast: Forecast, belief: Normal) -> Tensor: ...

    def mean_loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        """A loss that is least at the true mean, whatever the outcome's shape."""
        return self.loss(parameters, y)

    def noise(self, forecast: Forecast) -> Tensor:
        """The outcome's standard deviation, up to a factor."""
        return forecast.spread

    def mode(self, forecast: Forecast, belief: Normal) -> Tensor:
        return self.outcome(forecast, belief.mean)

    def replay(self, forecast: Forecast, score: Score) -> Tensor:
        """The expected outcome if the score stayed just as it was: all trait and no luck."""
        return self.outcome(forecast, score.edge)

    def tame(self, y: Tensor) -> Tensor:
        """The outcome as it is trained on, where one freak row cannot outweigh the rest."""
        return y.clamp(*self.fences)


class Continuous(Family):
    kind = "continuous"
    bounds = (-np.inf, np.inf)

    def __init__(self, outcome: Outcome) -> None:
        values = outcome.values
        low, high = values.quantile(0.001), values.quantile(0.999)
        reach = 3 * (high - low) or np.inf
        self.fences = _widened(low - reach, high + reach, outcome)
        self.centre, deviation = moments_of(np.clip(values.quantiles, low - reach, high + reach))
        self.unit = deviation or 1.0

    def loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        return _standardised_loss(parameters, (y - self.centre) / self.unit)

    def mean_loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        return _scaled_error(
            (y - self.centre) / self.unit - parameters.location, _log_spread(parameters).exp()
        )

    def forecast(self, parameters: Parameters) -> Forecast:
        mean = self.unlink(parameters.location)
        return Forecast(mean, self.unit * _log_spread(parameters).exp(), mean.new_ones(()).expand_as(mean))

    def link(self, mean: Tensor) -> Tensor:
        return (mean - self.centre) / self.unit

    def unlink(self, linked: Tensor) -> Tensor:
        return self.centre + self.unit * linked

    def lever(self, mean: Tensor) -> Tensor:
        return torch.ones_like(mean)

    def score(self, forecast: Forecast, y: Tensor) -> Score:
        return Score((y - forecast.mean) / forecast.spread, torch.zeros_like(y))

    def outcome(self, forecast: Forecast, score: Tensor) -> Tensor:
        return forecast.mean + forecast.spread * score

    def expectation(self, forecast: Forecast, belief: Normal) -> Tensor:
        return self.outcome(forecast, belief.mean)


class Binary(Family):
    kind = "binary"
    bounds = (TINY, 1 - TINY)

    def __init__(self, outcome: Outcome) -> None:
        self.base_logit = _base_logit(outcome)

    def loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        return _positive_loss(self.base_logit + parameters.logit, y)

    def forecast(self, parameters: Parameters) -> Forecast:
        chance = self.unlink(parameters.logit)
        return Forecast(chance, chance.new_ones(()).expand_as(chance), chance)

    def link(self, mean: Tensor) -> Tensor:
        return mean.logit() - self.base_logit

    def unlink(self, linked: Tensor) -> Tensor:
        return torch.sigmoid(self.base_logit + linked).clamp(*self.bounds)

    def lever(self, mean: Tensor) -> Tensor:
        return mean * (1 - mean)

    def score(self, forecast: Forecast, y: Tensor) -> Score:
        return Score(-ndtri(forecast.mean), 2 * y - 1)

    def outcome(self, forecast: Forecast, score: Tensor) -> Tensor:
        return torch.gt(score, -ndtri(forecast.mean)).float()

    def expectation(self, forecast: Forecast, belief: Normal) -> Tensor:
        return ndtr((belief.mean + ndtri(forecast.mean)) / belief.deviation)

    def replay(self, forecast: Forecast, score: Score) -> Tensor:
        was = ndtr(-score.edge)
        return torch.where(score.side > 0, forecast.mean / was, (forecast.mean - was) / (1 - was)).clamp(0, 1)


class Revenue(Family):
    """Zero, or else log-normal."""

    kind = "revenue"
    bounds = (TINY**2, np.inf)

    def __init__(self, outcome: Outcome) -> None:
        self.base_logit = _base_logit(outcome)
        self.centre, self.unit = outcome.log_positives.mean, max(outcome.log_positives.deviation, 0.01)
        # From quantiles, which the one huge order that this is meant for cannot move.
        median, high = outcome.log_positives.quantile(0.5), outcome.log_positives.quantile(0.975)
        self.fences = _widened(0, float(np.exp(median + (high - median) * FARTHEST_SCORE / 1.96)), outcome)

    def loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        amount = _standardised_loss(
            parameters, (y.log().masked_fill(y <= 0, self.centre) - self.centre) / self.unit
        )
        return _positive_loss(self.base_logit + parameters.logit, y) + amount * (y > 0)

    def mean_loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        # The gamma deviance fits the mean order. The second term keeps the spread around it.
        log_mean, spread = self._order(parameters)
        excess = y.log().masked_fill(y <= 0, self.centre) - log_mean
        deviance = (excess.exp() - excess - 1) / self.unit**2
        amount = deviance + _scaled_error((excess + spread**2 / 2).detach() / self.unit, spread / self.unit)
        return _positive_loss(self.base_logit + parameters.logit, y) + amount * (y > 0)

    def noise(self, forecast: Forecast) -> Tensor:
        return forecast.mean / forecast.chance.sqrt()

    def forecast(self, parameters: Parameters) -> Forecast:
        chance = torch.sigmoid(self.base_logit + parameters.logit).clamp(TINY, 1 - TINY)
        log_mean, spread = self._order(parameters)
        return Forecast(chance * log_mean.exp().clamp_max(self.fences[1]), spread, chance)

    def _order(self, parameters: Parameters) -> tuple[Tensor, Tensor]:
        """The log of the mean positive outcome, and the deviation of its log."""
        spread = self.unit * _log_spread(parameters).clamp_max(0.5).exp()
        return self.centre + self.unit * parameters.location + spread**2 / 2, spread

    def link(self, mean: Tensor) -> Tensor:
        return mean.clamp_min(self.bounds[0]).log() - self.centre

    def unlink(self, linked: Tensor) -> Tensor:
        return torch.exp(self.centre + linked).clamp(self.bounds[0], self.fences[1])

    def lever(self, mean: Tensor) -> Tensor:
        return mean

    def score(self, forecast: Forecast, y: Tensor) -> Score:
        rank = (y.clamp_min(TINY**2).log() - _log_median(forecast)) / forecast.spread
        above = torch.where(y > 0, ndtr(-rank.clamp(-FARTHEST_SCORE, 7)), 1)
        return Score(-ndtri(forecast.chance * above), -(y <= 0).float())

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

    def replay(self, forecast: Forecast, score: Score) -> Tensor:
        was = ndtr(-score.edge)
        rank = -ndtri((was / forecast.chance).clamp_max(1))
        below = forecast.mean * ndtr(rank - forecast.spread) / (1 - was)
        return torch.where(score.side == 0, self.outcome(forecast, score.edge), below)


def family_of(outcome: Outcome) -> Family:
    if outcome.binary:
        return Binary(outcome)
    mostly_zeros = outcome.lowest >= 0 and outcome.zeros >= REVENUE_ZEROS
    return Revenue(outcome) if mostly_zeros else Continuous(outcome)


def dilution(outcome: Outcome) -> float:
    """How many rows it takes to learn what one would teach if the outcome were not rare."""
    rate = min(outcome.zeros, 1 - outcome.zeros) if outcome.binary else 1 - outcome.zeros
    return max(1, COMMON_RATE / max(rate, TINY))


def ndtr(score: Tensor) -> Tensor:
    """The normal distribution function. In float32, torch's own rounds to zero from about -5.5."""
    return torch.erfc(score * -(0.5**0.5)) / 2


def _widened(low: float, high: float, outcome: Outcome) -> tuple[float, float]:
    """Fences that only freak rows pass. Capping a value that recurs, however rarely, would bias the mean."""
    lowest, highest = outcome.usual_range or (low, high)
    return min(low, lowest), max(high, highest)


def _base_logit(outcome: Outcome) -> float:
    return float(np.log((1 - outcome.zeros + TINY) / (outcome.zeros + TINY)))


def _log_median(forecast: Forecast) -> Tensor:
    return (forecast.mean / forecast.chance).log() - forecast.spread**2 / 2


def _log_spread(parameters: Parameters) -> Tensor:
    """Softly floored, so that an outcome with no noise cannot send the likelihood to infinity."""
    return softplus(parameters.log_spread + 4) - 4


def _positive_loss(logit: Tensor, y: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logit, (y > 0).float().expand_as(logit), reduction="none")


def _standardised_loss(parameters: Parameters, y: Tensor) -> Tensor:
    log_spread = _log_spread(parameters)
    return _normal_loss((y - parameters.location) * torch.exp(-log_spread), log_spread)


def _normal_loss(distance: Tensor, log_spread: Tensor) -> Tensor:
    return 0.5 * distance**2 + log_spread


def _scaled_error(error: Tensor, spread: Tensor) -> Tensor:
    """Least where the likelihood is, but a noisy row pulls as hard as a precise one."""
    return 0.5 * (error**2 / spread + spread)
