"""Users whose coupons last a week and do not stack, while the offers and the responses change."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
from scipy.special import expit

from disco.config import Config

NIGHTS, WINDOW = 60, 7
LAUNCH, WITHDRAWAL, SHIFT = 10, 25, 35  # the nights on which `gift` starts, `large` ends, and responses move
EXPERIMENT = 1 - WINDOW  # its window closes on night 1
ARMS = ("none", "small", "large", "delivery", "gift")
COST = {"small": 2, "large": 5, "delivery": 3, "gift": 3}
FEATURES = ("orders", "days_away", "basket", "tenure", "distance", "city")
BUDGET_PER_USER = 0.08  # a night: about a fifth of the users hold a coupon at any time


def date_of(night: int) -> date:
    return date(2026, 1, 1) + timedelta(night)


class World:
    def __init__(self, seed: int, count: int) -> None:
        self.seed, random = seed, np.random.default_rng(seed)
        appetite = random.gamma(2.0, 2.5, count)
        self.users = pd.DataFrame(
            {
                "user_id": np.arange(count),
                "orders": random.poisson(appetite),
                "days_away": random.exponential(90 / (1 + appetite)).round(),
                "basket": random.lognormal(3.1, 0.45, count),
                "tenure": random.integers(30, 1500, count),
                "distance": random.gamma(2.5, 1.6, count),
                "city": random.choice(["capital", "port", "college town", "suburbs"], count),
            }
        )
        self.loyalty = random.normal(size=count)  # a lasting trait that no feature shows
        traits, weights = np.polynomial.hermite_e.hermegauss(15)
        self._log_odds = [self._find_log_odds(shifted) for shifted in (False, True)]
        self._expected = [
            expit(each[..., None] + traits) @ weights / weights.sum() for each in self._log_odds
        ]

    def config(self, night: int, **budget: float) -> Config:
        """Default settings. Launching and withdrawing are edits to [budget]."""
        roles = {"treatment": "arm", "control": "none", "outcome": "retained", "user_id": "user_id"}
        roles |= {"time": "night", "propensity": "propensity", "outcome_window_days": WINDOW}
        cost = {offer: price for offer, price in COST.items() if offer != "gift" or night >= LAUNCH}
        withdrawn = ["large"] if night >= WITHDRAWAL else []
        return Config(
            name=f"loop {self.seed}",
            output="out",
            features=FEATURES,
            exposures={"path": "log", **roles},
            budget={
                "total": BUDGET_PER_USER * len(self.users),
                "cost": cost,
                "withdrawn": withdrawn,
                **budget,
            },
        )

    def expected(self, night: int) -> pd.DataFrame:
        """Each user's chance of retention under each arm, given their features."""
        return pd.DataFrame(self._expected[night >= SHIFT], columns=ARMS)

    def chances(self, night: int, user: np.ndarray, coupons: np.ndarray) -> np.ndarray:
        """`coupons` is (days, users): the one that each holds on each day of the window."""
        return expit(self._log_odds[night >= SHIFT][user, coupons] + self.loyalty[user]).mean(axis=0)

    def first_experiment(self) -> pd.DataFrame:
        arm = np.random.default_rng([self.seed, 1]).integers(4, size=len(self.users))
        return self.users[["user_id"]].assign(arm=np.array(ARMS)[arm], propensity=0.25)

    def _find_log_odds(self, shifted: bool) -> np.ndarray:
        """After the shift everyone orders less, `small` does 40% less, and `delivery` moves nearer users."""
        users = self.users
        base = -1.2 + 0.55 * np.log1p(users["orders"]) - 0.015 * users["days_away"] - 0.2 * shifted
        thrifty = expit((24 - users["basket"]) / 4) + 0.4 * (users["city"] == "college town")
        small = 0.8 * thrifty * (0.6 if shifted else 1)
        large = 0.8 * thrifty + 1.5 * expit((users["days_away"] - 14) / 4)
        delivery = 1.5 * expit(users["distance"] - (4 if shifted else 5))
        gift = 1.5 * expit((users["tenure"] - 1000) / 150)
        return np.column_stack([base + effect for effect in (0, small, large, delivery, gift)])
