"""Who exists tonight, in snapshots and in change logs."""

import numpy as np
import pandas as pd
import pytest

from disco.config import Gate
from disco.errors import ConfigError
from disco_jobs.joins.snapshots import classify_history
from tests.jobs.nights import day, experiment

USERS = np.arange(1000)
TODAY = 20_000


def series(loads, every=7, hours=(0, 0), age=1, change_log=None):
    """The layout and tonight's users. `loads` lists the users in each, the newest last."""
    random = np.random.default_rng(0)
    days = TODAY - age - every * np.arange(len(loads))[::-1]
    users = np.concatenate(loads)
    times = np.repeat(days, list(map(len, loads))) + random.uniform(*hours, len(users)) / 24
    found = classify_history(users[times <= TODAY], times[times <= TODAY], TODAY, change_log)
    return found.layout, set(users[(times >= found.since) & (times <= TODAY)])


def changes(rate, loads=12, seed=0):
    random = np.random.default_rng(seed)
    return [USERS[random.random(len(USERS)) < rate] for _ in range(loads)]


SNAPSHOTS = {
    "one": [USERS],
    "two": [USERS, USERS[100:]],
    "half left long ago": [USERS] * 2 + [USERS[500:]] * 10,
    "half left after the first": [USERS] + [USERS[500:]] * 2,
    "steady churn": [USERS[30 * week :] for week in range(12)],
    "growing": [USERS[5 * week : 50 + 80 * week] for week in range(12)],
    "a few come back": [np.r_[week, USERS[20 * week + 20 :]] for week in range(12)],
    "an old one broke off": [USERS, USERS[:300], USERS[50:], USERS[60:], USERS[70:]],
}


@pytest.mark.parametrize("loads", SNAPSHOTS.values(), ids=SNAPSHOTS)
@pytest.mark.parametrize(("every", "hours"), [(7, (0, 0)), (1, (1, 9)), (1, (-3, 3)), (30, (-30, 10))])
def test_the_newest_snapshot_lists_tonights_users(loads, every, hours):
    assert series(loads, every, hours) == ("snapshots", set(loads[-1]))


HEAVY_USERS = np.where(USERS < 300, 1, 0.02)
CHANGE_LOGS = {
    "quiet": changes(0.03),
    "after a full load": [USERS, *changes(0.05)],
    "two days after a full load": [USERS, *changes(0.05, 2)],
    "busy": [USERS, *changes(0.6)],
    "very busy": [USERS, *changes(0.95)],
    "heavy users change daily": [USERS, *changes(HEAVY_USERS)],
    "sign-ups only": np.split(USERS, 10),
}


@pytest.mark.parametrize("loads", CHANGE_LOGS.values(), ids=CHANGE_LOGS)
@pytest.mark.parametrize(("every", "hours"), [(7, (0, 0)), (1, (0, 0)), (1, (0, 24))])
def test_a_change_log_keeps_every_user(loads, every, hours):
    layout, users = series(loads, every, hours)
    assert layout != "unclear"
    assert users == set(np.concatenate(loads))


def test_corrections_between_snapshots_do_not_make_a_change_log():
    loads = [load for week in range(5) for load in (USERS[50 * week :], USERS[900 + week :: 7])]
    assert series(loads, every=3) == ("snapshots", set(USERS[200:]))


def test_a_snapshot_that_the_as_of_date_cuts_in_two_does_not_lose_users():
    assert series([USERS] + [USERS[100:]] * 5, every=1, hours=(22, 26)) == ("snapshots", set(USERS[100:]))


def test_the_config_settles_what_the_data_cannot():
    loads = [USERS, USERS[:400]]
    assert series(loads)[0] == "unclear"
    assert series(loads, change_log=True) == ("changes", set(USERS))
    assert series(loads, change_log=False) == ("snapshots", set(USERS[:400]))


def with_snapshots(night, days, sizes):
    rows = experiment()
    snapshots = pd.concat(rows[:size].assign(at=at) for at, size in zip(days, sizes, strict=True))
    return night(rows, (snapshots, {"time": "at"}), time="at")


def test_users_who_vanished_are_counted_and_not_scored(night):
    prepared = with_snapshots(
        night, pd.date_range(end=day("03-24"), periods=12, freq="7D"), [600] * 3 + [300] * 9
    )
    assert sorted(prepared.table("population").user_id) == experiment().user_id[:300].tolist()
    assert prepared.left_out == {("users", "user not in the newest snapshot"): 300}
    assert prepared.failed == set()
    [fault] = prepared.gate_with(None, last_population=600).scoring_faults
    assert "300 users, against 600 on the last published night" in fault


def test_a_stale_and_half_written_snapshot_stops_the_night_unless_allowed(night):
    prepared = with_snapshots(night, pd.date_range(end=day("03-13"), periods=6), [600] * 5 + [300])
    shrunk, stale = prepared.gate.scoring_faults
    assert "300 users, against 600 in a snapshot just before the newest" in shrunk
    assert "the newest snapshot is 18 days old, but one used to come every day" in stale
    assert prepared.gate_with(None, gate=Gate(allow=("shrunk", "stale"))).scoring_faults == []


def test_an_unclear_table_is_refused_with_the_line_to_add(night):
    [fault] = with_snapshots(night, [day("03-01"), day("03-30")], [600, 200]).gate.scoring_faults
    assert "`change_log = true`" in fault


def test_undated_users_beside_dated_exposures_are_refused_with_the_line_to_add(night):
    with pytest.raises(ConfigError, match=r"add `static = true` under \[users\]"):
        night(experiment(), experiment(), time="at")
