"""No check refuses a sound input, and no sound row is taken for missing."""

import numpy as np
import pandas as pd
import pytest

from disco.data.preparation import Reason
from tests.jobs.nights import AS_OF

pytestmark = pytest.mark.slow

TONIGHT = pd.Timestamp(AS_OF)
FEATURES = ["spend", "orders", "vip", "city", "weekday"]


def days_ago(days):
    return TONIGHT - pd.to_timedelta(days, "D")


def shop(
    users=500,
    every=7,
    loads=10,
    rate=0.3,
    level=lambda age: 1,
    joined=0,
    churn=0,
    changing=1,
    hours=0,
    new_city=False,
    events=None,
    closed=(),
):
    """Snapshots `every` few days, with an offer after each. `level` scales business by its age in days.

    `joined` is the share of users who sign up during the history, and `events` the orders a day.
    """
    random = np.random.default_rng(0)
    ages = 1 + every * np.arange(loads)[::-1]
    people = pd.DataFrame(
        {
            "user_id": [f"u{number}" for number in range(users)],
            "vip": random.random(users) < 0.01,
            "city": random.choice(["Lyon", "Nice", "Paris"], users),
        }
    )
    first = np.where(random.random(users) < joined, random.integers(0, loads, users), 0)
    last = first + random.geometric(churn, users) if churn else loads
    people.loc[new_city & (first >= loads - 2), "city"] = "Lille"

    snapshots, exposures = [], []
    for load, age in enumerate(ages):
        exists = (first <= load) & (load < last)
        rows = people.assign(
            at=days_ago(age - random.uniform(0, hours, users) / 24),
            spend=(random.lognormal(3, 1, users) * level(age)).round(2),
            orders=random.poisson(level(age), users),
            weekday=days_ago(age).day_of_week,
        )
        snapshots.append(rows[exists & ((first == load) | (random.random(users) < changing))])
        offers = people[["user_id"]].assign(
            at=days_ago(age - 0.5),
            coupon=random.choice(["none", "small"], users),
            p=0.5,
            retained=random.random(users) < rate * min(level(age), 2),
        )
        exposures.append(offers[exists])
    tables = [pd.concat(exposures), (pd.concat(snapshots), {"time": "at"})]
    if events:
        days = np.arange(1, ages[0] + 1)
        days = days.repeat(random.poisson([events * level(age) for age in days]))
        orders = pd.DataFrame({"at": days_ago(days - random.uniform(0.3, 0.9, len(days)))})
        orders["user_id"] = [f"u{number}" for number in random.integers(0, 2 * users, len(days))]
        tables.append((orders[~orders["at"].dt.day_of_week.isin(closed)], {"time": "at"}))
    return tables


def seasons(age):
    return 1 + 0.7 * np.sin(age / 25)


SHOPS = {
    "weekly": {},
    "small": {"users": 40, "loads": 5},
    "a rare outcome": {"users": 1500, "rate": 0.004},
    "daily": {"users": 200, "every": 1, "loads": 30},
    "monthly": {"every": 30, "loads": 6, "churn": 0.1, "joined": 0.3},
    "stamped over hours": {"every": 1, "loads": 20, "hours": 9, "churn": 0.01},
    "seasonal": {"users": 200, "loads": 30, "level": seasons, "events": 60},
    "a growing population": {"joined": 0.95},
    "a growing business": {"level": lambda age: 0.98**age, "joined": 0.7, "events": 200},
    "a change log": {"every": 1, "loads": 30, "changing": 0.05, "users": 200},
    "a busy change log": {"changing": 0.85, "joined": 0.2},
    "a new city": {"joined": 0.8, "new_city": True},
    "sparse events": {"events": 0.7},
    "closed on Sundays": {"events": 80, "closed": [6]},
    "closed at weekends": {"events": 80, "closed": [5, 6], "loads": 4},
}


def assert_passes(prepared):
    assert [check.message for check in prepared.gate.checks if not check.passed] == []
    assert ("exposures", Reason.UNCOVERED) not in prepared.left_out


@pytest.mark.parametrize("settings", SHOPS.values(), ids=SHOPS)
def test_a_sound_shop_passes(night, settings):
    window = min(7, settings.get("every", 7))  # longer ones would overlap the next offers
    assert_passes(
        night(*shop(**settings), features=FEATURES, time="at", propensity="p", outcome_window_days=window)
    )


# Each file's treatment, control and outcome, its other roles, and further columns that are no features.
TRIALS = {
    "hillstrom.csv": ("segment", "No E-Mail", "spend", {}, ["visit", "conversion"]),
    "notifications.csv": ("arm", "none", "opened", {"user_id": "user", "time": "day"}, []),
    "welfare.parquet": ("w", 0, "y", {}, []),
    # The amount has two gaps, which the gate refuses in an outcome.
    "charitable.parquet": ("arm", "control", "out_gavedum", {}, ["out_amountgive"]),
    "social.parquet": ("messages", "Control", "primary2006", {}, []),
    # Each contest shows two profiles at once, so its number is not the time of one exposure.
    "immigration.parquet": ("LanguageSkills", "Fluent English", "ChosenImmigrant", {"user_id": "CaseID"}, []),
}


@pytest.mark.parametrize("name", TRIALS)
def test_a_randomised_public_data_set_passes(night, public_data, name):
    treatment, control, outcome, roles, others = TRIALS[name]
    table = (pd.read_csv if name.endswith(".csv") else pd.read_parquet)(public_data / name)
    features = table.columns.drop([treatment, outcome, *roles.values(), *others]).tolist()
    roles = {"user_id": None, "treatment": treatment, "control": control, "outcome": outcome, **roles}
    assert_passes(night(public_data / name, features=features, **roles))
