"""The interface of an outcome family.

Every family is a Gaussian copula: the outcome is a rising function of one standard normal latent score,
which is part trait and part luck. Evidence moves the score, and the family maps it to outcomes.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor
from torch.special import log_ndtr

from disco.data.profile import Outcome

TINY = 1e-6


class Parameters(NamedTuple):
    """ActionNet's standardised description of Y(t) given x. Each part is (members, rows)."""

    location: Tensor  # for the mean of an amount, on the family's link scale
    log_spread: Tensor  # for its spread
    logit: Tensor  # for the chance that it is above zero; a family may ignore any of the three


class Forecast(NamedTuple):
    """The distribution of Y(t) given x."""

    mean: Tensor
    spread: Tensor  # of the outcome; for revenue, of the log of an order; for a count, its dispersion
    chance: Tensor  # of an outcome above zero, for revenue


class Factor(NamedTuple):
    expected: Tensor  # shaped like the forecast
    observed: Tensor
    counts: Tensor  # the rows in which it is observed


class Normal(NamedTuple):
    mean: Tensor
    deviation: Tensor


class LatentScore(NamedTuple):
    """What an outcome says about its score: that it is `edge` (side 0), above it (1) or below it (-1)."""

    edge: Tensor
    side: Tensor

    def less(self, shift: Tensor) -> LatentScore:
        return LatentScore(self.edge - shift, self.side)

    def moments(self) -> tuple[Tensor, Tensor]:
        """The mean and variance of a truncated normal, by the inverse Mills ratio."""
        hazard = torch.exp(-0.5 * self.edge**2 - log_ndtr(-self.side * self.edge)) / np.sqrt(2 * np.pi)
        mean = torch.where(self.side == 0, self.edge, self.side * hazard)
        return mean, self.side.abs() * (1 - mean * (mean - self.edge)).clamp(0, 1)

    def loss(self, belief: Normal) -> Tensor:
        """The negative log-likelihood, up to a constant."""
        distance = (self.edge - belief.mean) / belief.deviation
        exact = 0.5 * distance**2 + belief.deviation.log()
        return torch.where(self.side == 0, exact, -log_ndtr(-self.side * distance))


class Family(BaseModel, ABC, frozen=True, ser_json_inf_nan="strings"):
    """Its fields are saved with the model."""

    kind: str  # a subclass narrows this to a Literal, by which it is found on loading
    limits: tuple[float, float] = (-np.inf, np.inf)  # at which outcomes are winsorised
    bounds: ClassVar[tuple[float, float]]  # of the mean
    parts: ClassVar[int] = 1  # of an outcome, each with a latent score of its own in a history

    @classmethod
    @abstractmethod
    def of(cls, outcome: Outcome) -> Self | None:
        """The family with its constants set from the training outcomes, or None if it does not suit them."""

    @abstractmethod
    def loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        """Each member's negative log-likelihood of each row."""

    @abstractmethod
    def forecast(self, parameters: Parameters) -> Forecast:
        """The distribution in the outcome's own units."""

    @abstractmethod
    def link(self, mean: Tensor) -> Tensor:
        """The mean on a scale with no bounds."""

    @abstractmethod
    def unlink(self, linked: Tensor) -> Tensor:
        """The inverse of `link`."""

    @abstractmethod
    def link_derivative(self, mean: Tensor) -> Tensor:
        """d mean / d link, at this mean."""

    @abstractmethod
    def score(self, forecast: Forecast, y: Tensor) -> LatentScore:
        """What y shows of the latent score."""

    @abstractmethod
    def outcome(self, forecast: Forecast, score: Tensor) -> Tensor:
        """The outcome at this latent score."""

    @abstractmethod
    def expectation(self, forecast: Forecast, belief: Normal) -> Tensor:
        """The mean outcome when the latent score has this distribution."""

    @property
    def direction(self) -> int:
        """-1 if the networks describe the outcome's opposite."""
        return 1

    def mean_loss(self, parameters: Parameters, y: Tensor) -> Tensor:
        """A loss that is least at the true mean, whatever the outcome's shape."""
        return self.loss(parameters, y)

    def noise(self, forecast: Forecast) -> Tensor:
        """The outcome's standard deviation."""
        return forecast.spread

    def factors(self, forecast: Forecast, y: Tensor) -> list[Factor]:
        """Parts of the outcome that are each less noisy than the whole, if it has any."""
        return []

    def part_scores(self, forecast: Forecast, y: Tensor) -> tuple[LatentScore, Tensor]:
        """What y shows of each part's score, and whether it shows that part at all: (parts, rows)."""
        return LatentScore(*(each[None] for each in self.score(forecast, y))), y.isfinite()[None]

    def given_parts(self, forecast: Forecast, beliefs: Normal) -> tuple[Forecast, Normal]:
        """A forecast and one belief that together say the same as these beliefs about the parts."""
        return forecast, Normal(*(each[0] for each in beliefs))

    def mode(self, forecast: Forecast, belief: Normal) -> Tensor:
        return self.outcome(forecast, belief.mean)

    def rank_preserving(self, forecast: Forecast, factual: Forecast, y: Tensor) -> Tensor:
        """The expected outcome if the score behind y stayed just as it was: all trait and no luck."""
        return self.outcome(forecast, self.score(factual, y).edge)

    def winsorise(self, y: Tensor) -> Tensor:
        return y.clamp(*self.limits)


def ndtr(score: Tensor) -> Tensor:
    """The normal distribution function. In float32, torch's own rounds to zero from about -5.5."""
    return torch.erfc(score * -(0.5**0.5)) / 2
