"""Frames whose arms were given by rules, in all rows or in some."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from disco.data import columns, frames
from disco.data.weights import Weights
from disco.errors import ConfigError, DataError

ROLES = frames.Roles(["x"], (), ["arm"], "none", None, "y", None, None, None, "in_test")


@pytest.fixture
def log() -> pd.DataFrame:
    """One row in five is from an even test. The rule reaches few users at first, and most of them later."""
    rng = np.random.default_rng(0)
    x, day, in_test = rng.random(4000), rng.integers(0, 20, 4000), np.arange(4000) % 5 == 0
    offered = np.where(in_test, np.arange(4000) % 2 == 0, x > np.where(day < 10, 0.9, 0.3))
    arm = np.where(offered, "coupon", "none")
    return pd.DataFrame({"x": x, "day": day, "in_test": in_test, "arm": arm, "y": rng.normal(size=4000)})


@pytest.mark.parametrize("by_rule", [np.nan, 1.0])
def test_a_mixed_log_keeps_every_row_and_compares_the_random_ones(log: pd.DataFrame, by_rule: float) -> None:
    log["p"] = np.where(log["in_test"], 0.5, by_rule)
    rows, profile, _ = frames.prepare(log, replace(ROLES, time="day", propensity="p"))
    treatment = profile.treatment
    assert len(rows) == profile.rows == len(log)
    assert (treatment.assignment, treatment.shares, treatment.periods) == ("mixed", (0.5, 0.5), ())
    for table in (rows, pa.Table.from_pandas(rows)):
        weights = Weights.of(treatment, table)
        assert (weights.by_rule == ~log["in_test"]).all()
        assert (weights.inverse_propensity == log["in_test"]).all()


@pytest.mark.parametrize(("random", "assignment"), [(True, "random"), (False, "targeted"), ("all", "random")])
def test_other_logs_have_no_rows_by_rule(log: pd.DataFrame, random: bool | str, assignment: str) -> None:
    rows, profile, _ = frames.prepare(log.assign(all=True), replace(ROLES, random=random))
    assert profile.treatment.assignment == assignment
    assert rows[columns.RANDOM].all()
    assert not Weights.of(profile.treatment, rows).by_rule.any()


@pytest.mark.parametrize(("yes", "no"), [(1, 0), (1.0, 0.0), ("Yes", "no "), ("TRUE", "False")])
def test_the_mark_is_read_as_people_save_it(log: pd.DataFrame, yes: object, no: object) -> None:
    rows, _, _ = frames.prepare(log.assign(in_test=log["in_test"].map({True: yes, False: no})), ROLES)
    assert (rows[columns.RANDOM] == log["in_test"]).all()


def test_faults_in_the_mark_are_named(log: pd.DataFrame) -> None:
    marks = log["in_test"].astype(object)
    for column, message in [
        (marks.mask(log.index == 7), "'in_test' is missing in 1 rows"),
        (marks.mask(log.index == 7, "maybe"), r"'in_test' is not true or false in 1 rows.*\[7\]"),
        (marks & (log["arm"] == "none"), "'in_test' marks as random, but 'coupon' has 0"),
        (False, "'none' has 0, 'coupon' has 0.*set `random` to false"),
    ]:
        with pytest.raises(DataError, match=message):
            frames.prepare(log.assign(in_test=column), ROLES)
    with pytest.raises(DataError, match="'p' is missing in 800 rows"):
        frames.prepare(log.assign(p=np.nan), replace(ROLES, propensity="p"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"random": False, "propensity": "x"}, "cannot be false with a `propensity`"),
        ({"random": False, "offers": {"big": 1}}, "must be true with numeric doses"),
        ({"offers": {"big": 1}}, "must be true with numeric doses"),
        ({"features": ["x", "in_test"]}, "cannot have another role"),
        ({"random": None}, "must be True, False, or the name of a column"),
    ],
)
def test_settings_that_disagree_are_refused(log: pd.DataFrame, changes: dict[str, Any], message: str) -> None:
    with pytest.raises(ConfigError, match=message):
        frames.prepare(log, replace(ROLES, **changes))
