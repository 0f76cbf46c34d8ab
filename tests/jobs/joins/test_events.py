"""Events that are missing, late or misspelt never pass for outcomes of 0."""

import numpy as np
import pandas as pd
import pytest

from disco.data.preparation import Reason
from disco_jobs.joins.event_holes import find_holes
from disco_jobs.joins.events import summarise_events
from disco_validation.checks.event_coverage import check_event_ids
from tests.jobs.nights import day, experiment

DAYS = np.arange(140)


def holes(rates, seed=0):
    counts = np.random.default_rng(seed).poisson(rates)
    found = find_holes({day: count for day, count in enumerate(counts) if count}, len(rates))
    return [(hole.start, hole.end) for hole in found if hole.end > 0]


SOUND = {
    "steady": np.full(140, 200),
    "rare": np.full(140, 0.3),
    "a few a day": np.full(140, 4),
    "closed on Sundays": 200 * (DAYS % 7 != 6),
    "quiet weekends": np.where(DAYS % 7 > 4, 10, 500),
    "two weeks with weekends": 200 * (DAYS[:14] % 7 < 5),
    "seasonal": 300 * (1 + 0.7 * np.sin(DAYS / 20)),
    "growing": 20 * 1.025**DAYS,
    "a sale": np.where((DAYS > 60) & (DAYS < 68), 4000, 200),
    "billed monthly": 900 * (DAYS % 30 == 0),
    "a campaign every other week": np.where(DAYS % 14 < 7, 500, 30),
}


@pytest.mark.parametrize("rates", SOUND.values(), ids=SOUND)
def test_sound_events_have_no_holes(rates):
    assert [found for seed in range(20) for found in holes(rates, seed)] == []


@pytest.mark.parametrize(
    ("days", "start", "end", "remaining"),
    [
        (140, 50, 60, 0),
        (140, 50, 51, 0),
        (140, 30, 120, 0),
        (140, 135, 140, 0),
        (140, 50, 60, 0.1),
        (140, 119, 140, 0.05),
        (28, 9, 19, 0.05),
        (12, 7, 12, 0),
    ],
)
def test_holes_late_days_and_trickles_are_found(days, start, end, remaining):
    rates = np.full(days, 200.0)
    rates[start:end] *= remaining
    assert holes(rates) == [(start, end)]


def test_a_hole_takes_in_the_day_that_broke_off_and_the_time_before_the_table():
    assert holes(np.r_[np.zeros(20), np.full(60, 400), 200, np.zeros(4)]) == [(None, 19), (80, 85)]


def test_windows_that_meet_a_hole_are_left_out_and_the_rest_are_right(night):
    random = np.random.default_rng(0)
    rows = experiment(1500).assign(at=day("01-20") + pd.to_timedelta(np.arange(1500) % 64, "D"))
    orders = pd.DataFrame(
        {
            "user_id": [f"{number:05d}" for number in random.integers(0, 3000, 9000)],
            "at": day("01-01") + pd.to_timedelta(random.uniform(0, 89, 9000), "D"),
        }
    )
    lost = orders["at"].between(day("02-10"), day("02-20")) | (orders["at"] >= day("03-26"))
    prepared = night(rows, None, (orders[~lost], {"time": "at"}), time="at", outcome_window_days=7)

    covered = rows[~rows["at"].between(day("02-04"), day("02-19")) & (rows["at"] <= day("03-19"))]
    pairs = covered.merge(orders, on="user_id")
    buyers = pairs.user_id[(pairs.at_y - pairs.at_x).dt.days.between(0, 6)]
    assert prepared.by_user("exposures").outcome.tolist() == covered.user_id.isin(buyers).tolist()
    assert prepared.by_user("exposures", "latest").index.tolist() == covered.user_id.tolist()
    assert prepared.left_out == {("exposures", Reason.UNCOVERED): len(rows) - len(covered)}
    assert prepared.gate.training_faults == []
    assert "from 2026-02-10 to 2026-02-19, from 2026-03-26 to 2026-03-30" in prepared.message("event_span")


def test_ids_in_upper_case_stop_training(night):
    rows = experiment().assign(user_id=lambda rows: "u" + rows.user_id)
    orders = rows[["user_id"]].assign(at=day("03-01") + pd.to_timedelta(np.arange(600) % 30, "D"))
    orders.loc[300:, "user_id"] = orders.user_id.str.upper()
    prepared = night(rows, None, (orders, {"time": "at"}), time="at", outcome_window_days=7)
    [fault] = prepared.gate.training_faults
    assert "300 events do not join" in fault
    assert "'U00300' for 'u00300'" in fault


def test_other_spellings_are_told_from_other_customers(spark):
    uuid = "123e4567-e89b-12d3-a456-426614174000"
    misspelt = {"7 ": "7", "008": "8", "9.0": "9", "c-10": "10", "11": "u11", "u12": "u0012", "id:ab": "ab"}
    misspelt[uuid.replace("-", "")] = uuid
    others = ["guest11", "70", "-7", "u13"]

    def summary(events):
        ids = spark.createDataFrame([(key,) for key in misspelt.values()], "disco_key string")
        rows = spark.createDataFrame(
            [(key, 1.0, 1.0) for key in events], ["disco_key", "disco_time", "disco_value"]
        )
        return summarise_events(rows, ids, 2)

    found = summary([*misspelt, *others, "7"])
    assert (found.joined, found.misspelt, found.unjoined) == (1, 8, 12)
    assert "none of the 4 events" in check_event_ids(summary(others)).message


def orders_and_exposures():
    """Ten weeks of both. Orders have times of day and amounts."""
    random, rows = np.random.default_rng(0), experiment(3_000)
    rows["at"] = day("01-15 10:30") + pd.to_timedelta(random.integers(0, 68, len(rows)), "D")
    when = day("01-10") + pd.to_timedelta(random.uniform(0, 80, 40_000), "D").round("s")
    amount = random.lognormal(3, 0.4, len(when)).round(2)
    return pd.DataFrame(
        {"user_id": random.choice(rows.user_id, len(when)), "at": when, "amount": amount}
    ), rows


def revenue_night(night, orders, rows):
    events = orders, {"time": "at", "measure": "sum", "value": "amount"}
    return night(rows, None, events, time="at", outcome_window_days=7)


def test_days_of_new_ids_or_of_zero_amounts_are_holes(night):
    orders, rows = orders_and_exposures()
    orders.loc[orders["at"].between(day("02-01"), day("02-11")), "amount"] = 0
    orders.loc[orders["at"] >= day("03-10"), "user_id"] += "-migrated"
    prepared = revenue_night(night, orders, rows)
    assert prepared.failed == {"event_span"}
    for dates in ("from 2026-02-01 to 2026-02-10", "from 2026-03-10 to 2026-03-30"):
        assert dates in prepared.message("event_span")


def test_a_file_loaded_twice_and_a_change_to_cents_are_refused(night):
    orders, rows = orders_and_exposures()
    orders.loc[orders["at"] >= day("03-01"), "amount"] *= 100
    prepared = revenue_night(night, pd.concat([orders, orders[orders["at"] < day("02-01")]]), rows)
    assert prepared.failed == {"event_copies", "drift:retained"}
    assert "every event of 2026-01-31 repeats" in prepared.message("event_copies")


def test_an_event_with_only_a_date_counts_on_the_day_of_the_exposure(night):
    orders, rows = orders_and_exposures()
    orders["at"] = orders["at"].dt.floor("D")
    prepared = revenue_night(night, orders, rows)
    pairs = rows.merge(orders, on="user_id", suffixes=("", "_order"))
    days = (pairs["at_order"] - pairs["at"].dt.floor("D")).dt.days
    expected = pairs.amount.where(days.between(0, 6), 0).groupby(pairs.user_id).sum()
    assert prepared.failed == set()
    assert prepared.by_user("exposures").outcome.to_dict() == pytest.approx(expected.to_dict())
