"""The kinds of outcome. Each draws values with exactly the mean that it is given."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

PRICES, PRICE_SHARES = np.array([5.0, 12.0, 99.0]), np.array([0.7, 0.25, 0.05])
MEAN_PRICE = PRICES @ PRICE_SHARES
REFUNDED = 0.08  # refunds of earlier orders, for each new order


@dataclass(frozen=True)
class Outcome:
    baseline: Callable[[np.ndarray], np.ndarray]  # the control's mean, from an index of unit variance
    # From each row's mean, and its arm's factor on the size of an order.
    draw: Callable[[np.random.Generator, np.ndarray, np.ndarray], np.ndarray]
    low: float = -np.inf  # of a mean
    high: float = np.inf


def _normal(random: np.random.Generator, mean: np.ndarray, _: np.ndarray) -> np.ndarray:
    return random.normal(mean)


def _heavy(random: np.random.Generator, mean: np.ndarray, _: np.ndarray) -> np.ndarray:
    return mean + random.standard_t(2.5, len(mean)) * 0.6


def _bernoulli(random: np.random.Generator, mean: np.ndarray, _: np.ndarray) -> np.ndarray:
    return random.binomial(1, mean)


def _negative_binomial(random: np.random.Generator, mean: np.ndarray, _: np.ndarray) -> np.ndarray:
    return random.poisson(random.gamma(1.5, mean / 1.5))


def _price(random: np.random.Generator, mean: np.ndarray, _: np.ndarray) -> np.ndarray:
    return random.binomial(1, mean / MEAN_PRICE) * random.choice(PRICES, len(mean), p=PRICE_SHARES)


def _revenue(random: np.random.Generator, mean: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Orders less refunds, so a total can be negative. An offer may bring more orders but smaller ones."""
    size = 30 * factor
    rate = mean / size / (1 - REFUNDED)
    bought, refunded = (random.gamma(random.poisson(rate * share), size) for share in (1, REFUNDED))
    return ((bought - refunded) * random.lognormal(-0.18, 0.6, len(mean))).round(2)


OUTCOMES = {
    "normal": Outcome(lambda index: index, _normal),
    "heavy tails": Outcome(lambda index: index, _heavy),
    "binary": Outcome(lambda index: 0.05 + 0.6 * expit(index - 0.5), _bernoulli, 0.005, 0.995),
    "rare": Outcome(lambda index: 0.002 + 0.03 * expit(index - 1), _bernoulli, 0.0002, 0.5),
    "counts": Outcome(lambda index: 0.2 + np.logaddexp(0, 1 + index), _negative_binomial, 0.02),
    "price points": Outcome(lambda index: 0.2 + 4 * expit(index - 1), _price, 0.02, MEAN_PRICE),
    "revenue": Outcome(lambda index: 1 + 12 * np.logaddexp(0, index - 0.5), _revenue, 0.1),
}
