"""Experiments with percentage coupons that are paid only when used, and the truth behind them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

DISCOUNTS = {"none": 0.0, "ten": 0.1, "twenty": 0.2}
FEATURES = ["basket", "recency", "orders", "thrift", "tenure", "age", "city"]
CITIES = {"Lyon": 0.0, "Oslo": 0.3, "Porto": -0.3}  # with what each adds to the log of a basket
BASKET_SPREAD = 0.5  # of the log of one user's orders


@dataclass(frozen=True)
class Coupons:
    """Each truth is an expectation, with a column for each arm."""

    log: pd.DataFrame  # the features, `coupon`, `ordered`, `revenue`, `cost`, `unsubscribed` and `returns`
    ordered: pd.DataFrame
    revenue: pd.DataFrame
    cost: pd.DataFrame
    unsubscribed: pd.DataFrame


def simulate_coupons(users: int, seed: int = 0, world: int = 0) -> Coupons:
    """`world` draws how users behave, and `seed` draws the users."""
    rules, random = np.random.default_rng([1, world]), np.random.default_rng([2, seed, world])
    log = pd.DataFrame(random.normal(size=(users, 6)), columns=FEATURES[:-1])
    log["city"] = random.choice(list(CITIES), users)
    basket, recency, orders, thrift, tenure, _ = log[FEATURES[:-1]].to_numpy().T[..., None]
    discount = np.array(list(DISCOUNTS.values()))
    a, b, c, d, e = rules.uniform(0.5, 1.5, 5)
    habit = rules.uniform(-2, -0.8) + 0.6 * a * orders - 0.4 * b * recency + 0.3 * np.tanh(tenure)
    response = 1 + 5 * c * expit(2 * thrift) + 2 * d * (recency > 0.5)
    ordered = expit(habit + response * discount)
    usual = 30 * np.exp(0.5 * e * basket - 0.2 * thrift + log[["city"]].map(CITIES.get).to_numpy(float))
    used = np.where(discount > 0, expit(1.5 + thrift), 0)  # some who order forget the coupon
    unsubscribed = expit(-3.5 + 0.4 * recency + (discount > 0) * (0.2 + 1.2 * (tenure < -0.3)))

    arm = random.integers(len(DISCOUNTS), size=users)
    given = np.arange(users), arm
    bought = random.random(users) < ordered[given]
    revenue = (bought * usual[:, 0] * random.lognormal(-(BASKET_SPREAD**2) / 2, BASKET_SPREAD, users)).round(
        2
    )
    log = log.assign(
        coupon=np.array(list(DISCOUNTS))[arm],
        ordered=bought.astype(int),
        revenue=revenue,
        cost=(revenue * discount[arm] * (random.random(users) < used[given])).round(2),
        unsubscribed=(random.random(users) < unsubscribed[given]).astype(int),
        returns=random.poisson(0.2 * bought),
    )
    truths = ordered, ordered * usual, ordered * usual * discount * used, unsubscribed
    return Coupons(log, *(pd.DataFrame(truth, columns=list(DISCOUNTS)) for truth in truths))
