"""Worlds that are hard in the ways that subsidy data is."""

import numpy as np
import pandas as pd
from scipy.special import expit

from disco.simulate.experiment import Experiment, assemble

CITIES = 12


def retention(users: int, *, seed: int = 0) -> Experiment:
    """A binary outcome and five arms, with thresholds, skew, categories and gaps."""
    random = np.random.default_rng(seed)
    features, city = _customers(users, random)
    lapsed = features["days_idle"].to_numpy() > 14
    unrated = features["rating"].isna().to_numpy()
    baseline = (
        -0.6
        + 0.5 * np.log(features["spend"].to_numpy() / 20)
        - 0.9 * lapsed
        + 0.5 * np.sin(2.0 * city)
        + np.where(unrated, -0.4, 0.3 * (features["rating"].to_numpy() - 4))
    )
    thrifty = features["spend"].to_numpy() < 30
    price = 0.1 + 0.9 * (lapsed & thrifty) + 0.5 * (city % 3 == 0) - 0.3 * unrated
    delivery = 0.8 * (features["distance"].to_numpy() > 4) + 0.3 * (features["device"] == "web").to_numpy()
    lift = np.column_stack([np.zeros(users), 0.4 * price, 0.8 * price, 1.2 * price, delivery])
    expected = expit(baseline[:, None] + lift)
    received = random.integers(5, size=users)
    outcome = (random.random(users) < expected[np.arange(users), received]).astype(int)
    return assemble(features, ["none", "small", "medium", "large", "delivery"], received, outcome, expected)


def revenue(users: int, *, seed: int = 0) -> Experiment:
    """About 85% zeros and a log-normal tail. Offers change both who buys and how much."""
    random = np.random.default_rng(seed)
    features, city = _customers(users, random)
    wealth = np.log(features["spend"].to_numpy() / 20)
    idle = np.log1p(features["days_idle"].to_numpy()) - 2
    response = expit(2 * idle) + 0.4 * (city % 4 == 0)
    buys = expit((-2.3 + 0.4 * wealth - 0.4 * idle)[:, None] + np.outer(response, [0, 0.5, 1.0]))
    basket = (25 * np.exp(0.35 * wealth))[:, None] * [1, 1.05, 1.15]
    received = random.integers(3, size=users)
    chosen = np.arange(users), received
    order = basket[chosen] * random.lognormal(-0.5, 1.0, users)
    outcome = np.where(random.random(users) < buys[chosen], order, 0)
    return assemble(features, ["none", "small", "large"], received, outcome, buys * basket)


def constant_effect(users: int, *, seed: int = 0) -> Experiment:
    """Users differ a great deal, and each offer does the same for all of them."""
    random = np.random.default_rng(seed)
    features, city = _customers(users, random)
    baseline = (
        np.log(features["spend"].to_numpy()) * (1 + 0.5 * (features["device"] == "ios").to_numpy())
        - (features["days_idle"].to_numpy() > 14)
        + np.sin(2.0 * city)
    )
    expected = baseline[:, None] + [0, 0.3, 0.6]
    received = random.integers(3, size=users)
    outcome = expected[np.arange(users), received] + 1.5 * random.normal(size=users)
    return assemble(features, ["none", "small", "large"], received, outcome, expected)


def trait_and_luck(users: int, trait_share: float, *, exposures: int = 2, seed: int = 0) -> Experiment:
    """What the features leave unexplained is `trait_share` the user's own, and the rest luck.

    On one exposure, every share gives the same distribution.
    """
    random = np.random.default_rng(seed)
    features = pd.DataFrame(random.normal(size=(users, 5)), columns=[f"x{number}" for number in range(5)])
    expected = features[["x0"]].to_numpy() + np.outer(1 + 0.5 * features["x1"], [0, 1])
    unit_means = expected + np.sqrt(trait_share) * random.normal(size=(users, 1))
    received = random.integers(2, size=(exposures, users))
    luck = np.sqrt(1 - trait_share) * random.normal(size=received.shape)
    outcome = unit_means[np.arange(users), received] + luck
    return assemble(features, ["none", "coupon"], received, outcome, expected, unit_means)


def _customers(users: int, random: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Twenty features, of which fourteen never matter, and each user's city as a number."""
    popularity = 1 / np.arange(2, CITIES + 2)
    city = random.choice(CITIES, users, p=popularity / popularity.sum())
    rating = np.clip(random.normal(4, 0.7, users), 1, 5)
    features = {
        "spend": random.lognormal(3, 1.1, users),
        "days_idle": random.geometric(1 / 14, users),
        "distance": random.gamma(2, 1.8, users),
        "rating": np.where(random.random(users) < 0.3, np.nan, rating),
        "city": np.array([f"city {number}" for number in range(CITIES)])[city],
        "device": random.choice(["android", "ios", "web"], users),
        "language": random.choice(list("abcdefgh"), users),
        "referrer": random.choice(list("abcd"), users),
    }
    for number in range(4):
        features[f"clicks_{number}"] = random.poisson(random.gamma(1, 3, users))
        features[f"minutes_{number}"] = random.lognormal(1, 1, users)
        features[f"flag_{number}"] = random.integers(2, size=users)
    return pd.DataFrame(features), city
