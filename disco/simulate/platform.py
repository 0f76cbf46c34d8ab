"""A delivery platform that handed out coupons at random each week, and logs who orders again."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pandas as pd
from scipy.special import expit

COUPONS = {"none": 0.4, "small": 0.2, "large": 0.2, "free delivery": 0.2}  # each with its share of the offers
OFFERED = np.array([coupon != "none" for coupon in COUPONS])
PRICES, LARGE_DISCOUNT = {"none": 0, "small": 2, "free delivery": 3}, 0.2  # of the order, if there is one
OUTCOME_WINDOW_DAYS = 7
KEENNESS = 1.3  # the spread of a lasting response to any coupon, in log odds; that of loyalty is 1


@dataclass(frozen=True)
class Platform:
    users: pd.DataFrame  # a snapshot of every user each week, the last of them from last night
    exposures: pd.DataFrame  # the experiment, whose last window closed a week ago
    traits: pd.DataFrame  # by user id and coupon: what loyalty and keenness add, though no column shows them

    def chances(self, day: date) -> pd.DataFrame:
        """Each user's true chance of retention under each coupon."""
        known = self.users[self.users["snapshot_at"] < day].drop_duplicates("user_id", keep="last")
        log_odds = _log_odds(known) + self.traits.loc[known["user_id"]]
        return pd.DataFrame(expit(log_odds))

    def send(self, offers: pd.DataFrame, day: date) -> pd.DataFrame:
        """The log of giving each `user_id` their `arm` on a day, with its `propensity` and its outcomes."""
        offers = offers.sort_values("user_id", ignore_index=True)
        arm = pd.Index(COUPONS).get_indexer(pd.Index(offers["arm"]))
        chance = self.chances(day).loc[offers["user_id"]].to_numpy()[np.arange(len(arm)), arm]
        luck = np.random.default_rng(day.toordinal()).random(len(arm))
        log = offers[["user_id"]].assign(
            assigned_at=day,
            coupon=offers["arm"],
            propensity=offers["propensity"],
            retained=pd.Series(luck < chance, dtype="Int8"),
        )
        return _with_costs(log, self.users)


def simulate_platform(today: date, users: int = 20_000, weeks: int = 3, seed: int = 0) -> Platform:
    """`weeks` rounds of random offers had finished a week before `today`."""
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
    loyalty, keenness = random.normal(size=(2, users, 1))
    traits = loyalty + KEENNESS * keenness * OFFERED

    def snapshot(day: date) -> pd.DataFrame:
        return people.assign(
            snapshot_at=day,
            orders_90d=random.poisson(appetite),
            days_since_order=random.exponential(90 / (1 + appetite)).round().astype(int),
        )

    snapshots, exposures = [], []
    for week in range(weeks + 1, 1, -1):
        day = today - timedelta(weeks=week)
        snapshots.append(snapshot(day - timedelta(days=1)))
        arm = random.choice(len(COUPONS), users, p=list(COUPONS.values()))
        chance = expit(_log_odds(snapshots[-1]) + traits)[np.arange(users), arm]
        exposures.append(
            people[["user_id"]].assign(
                assigned_at=day,
                coupon=np.array(list(COUPONS))[arm],
                propensity=np.array(list(COUPONS.values()))[arm],
                retained=pd.array(random.random(users) < chance, dtype="Int8"),
            )
        )
    snapshots += [snapshot(today - timedelta(weeks=week, days=1)) for week in (1, 0)]
    return Platform(
        pd.concat(snapshots, ignore_index=True),
        pd.concat((_with_costs(log, people) for log in exposures), ignore_index=True),
        pd.DataFrame(traits, people["user_id"], list(COUPONS)),
    )


def true_uplift(users: pd.DataFrame) -> pd.DataFrame:
    """What each coupon adds to the chance of retention, averaged over the traits that no column shows."""
    traits, weights = np.polynomial.hermite_e.hermegauss(21)
    spreads = np.hypot(1, KEENNESS * OFFERED)[:, None]
    chances = expit(_log_odds(users)[..., None] + spreads * traits) @ (weights / weights.sum())
    return pd.DataFrame(chances[:, 1:] - chances[:, :1], index=users.index, columns=list(COUPONS)[1:])


def _with_costs(log: pd.DataFrame, users: pd.DataFrame) -> pd.DataFrame:
    """Adds what one day's coupons cost, and who unsubscribed. Coupons annoy newer users most."""
    user = users.drop_duplicates("user_id").set_index("user_id").loc[log["user_id"]].set_axis(log.index)
    random = np.random.default_rng([1, *(day.toordinal() for day in log["assigned_at"][:1])])
    order = user["basket"] * random.lognormal(-0.045, 0.3, len(log)) * log["retained"].astype(float)
    annoyance = 0.005 + (log["coupon"] != "none") * np.where(user["tenure_days"] < 400, 0.04, 0.005)
    return log.assign(
        coupon_cost=log["coupon"].map(PRICES).fillna(LARGE_DISCOUNT * order).round(2),
        unsubscribed=(random.random(len(log)) < annoyance).astype(np.int8),
    )


def _log_odds(users: pd.DataFrame) -> np.ndarray:
    """(users, coupons). Money moves lapsing users with small baskets; free delivery moves those far away."""
    base = -1.2 + 0.55 * np.log1p(users["orders_90d"]) - 0.015 * users["days_since_order"]
    lapsing = expit((users["days_since_order"] - 14) / 4)
    thrifty = expit((24 - users["basket"]) / 4) + 0.4 * (users["city"] == "college town")
    far = expit(users["distance_km"].fillna(4) - 5)
    effects = [0 * base, 0.8 * thrifty, 0.8 * thrifty + 1.1 * lapsing, 1.5 * far]
    return np.column_stack([base + effect for effect in effects])
