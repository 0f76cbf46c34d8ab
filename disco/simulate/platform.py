"""A delivery platform that hands out coupons at random each week, and logs who orders again."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pandas as pd
from scipy.special import expit

COUPONS = {"none": 0.4, "small": 0.2, "large": 0.2, "free delivery": 0.2}  # each with its share of the offers
OUTCOME_WINDOW_DAYS = 7


@dataclass(frozen=True)
class Platform:
    users: pd.DataFrame  # a snapshot of every user on the eve of each week's offers, and one of last night
    exposures: pd.DataFrame  # the last week's outcomes are still unknown


def simulate_platform(today: date, users: int = 20_000, weeks: int = 3, seed: int = 0) -> Platform:
    """`weeks` rounds of offers have finished by `today`, and one more is under way."""
    random = np.random.default_rng(seed)
    people = pd.DataFrame(
        {
            "user_id": [f"u{number:06d}" for number in range(users)],
            "city": random.choice(
                ["capital", "port", "college town", "suburbs"], users, p=[0.4, 0.2, 0.15, 0.25]
            ),
            "tenure_days": random.integers(30, 1500, users),
            "basket": random.lognormal(3.1, 0.45, users).round(2),
            "distance_km": np.where(
                random.random(users) < 0.05, np.nan, random.gamma(2.5, 1.6, users).round(1)
            ),
            "opted_in": random.random(users) < 0.95,
        }
    )
    appetite = random.gamma(2.0, 2.5, users)
    loyalty = random.normal(size=users)  # a lasting trait that no column shows

    def snapshot(day: date) -> pd.DataFrame:
        return people.assign(
            snapshot_at=day,
            orders_90d=random.poisson(appetite),
            days_since_order=random.exponential(90 / (1 + appetite)).round().astype(int),
        )

    snapshots, exposures = [], []
    for week in range(weeks, -1, -1):
        day = today - timedelta(days=3 + 7 * week)
        snapshots.append(snapshot(day - timedelta(days=1)))
        arm = random.choice(len(COUPONS), users, p=list(COUPONS.values()))
        chance = expit(_log_odds(snapshots[-1])[np.arange(users), arm] + loyalty)
        exposures.append(
            people[["user_id"]].assign(
                assigned_at=day,
                coupon=np.array(list(COUPONS))[arm],
                propensity=np.array(list(COUPONS.values()))[arm],
                retained=pd.array(random.random(users) < chance if week else [None] * users, dtype="Int8"),
            )
        )
    snapshots.append(snapshot(today - timedelta(days=1)))
    return Platform(pd.concat(snapshots, ignore_index=True), pd.concat(exposures, ignore_index=True))


def true_uplift(users: pd.DataFrame) -> pd.DataFrame:
    """What each coupon adds to the chance of retention, averaged over the trait that no column shows."""
    traits, weights = np.polynomial.hermite_e.hermegauss(15)
    chances = expit(_log_odds(users)[..., None] + traits) @ (weights / weights.sum())
    return pd.DataFrame(chances[:, 1:] - chances[:, :1], index=users.index, columns=list(COUPONS)[1:])


def _log_odds(users: pd.DataFrame) -> np.ndarray:
    """(users, coupons). Money moves lapsing users with small baskets; free delivery moves those far away."""
    base = -1.2 + 0.55 * np.log1p(users["orders_90d"]) - 0.015 * users["days_since_order"]
    lapsing = expit((users["days_since_order"] - 14) / 4)
    thrifty = expit((24 - users["basket"]) / 4) + 0.4 * (users["city"] == "college town")
    far = expit(users["distance_km"].fillna(4) - 5)
    effects = [0 * base, 0.8 * thrifty, 0.8 * thrifty + 1.1 * lapsing, 1.5 * far]
    return np.column_stack([base + effect for effect in effects])
