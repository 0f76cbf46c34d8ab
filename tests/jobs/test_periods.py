"""Periods of steady shares, in Spark and at the gate."""

import numpy as np
import pandas as pd
import pytest

from disco.data import frames
from tests.jobs.nights import day, experiment

ARMS = np.array(["none", "small", "large"])


def log(*weeks):
    """Each week has its arms' shares. Later weeks' users spend more."""
    rows, random = experiment(9_000), np.random.default_rng(1)
    days = random.uniform(0, 7 * len(weeks), len(rows))
    week = np.digitize(days, 7 * np.arange(1, len(weeks)) + 0.6)
    chances = np.array(weeks)[week]
    arm = (random.random((len(rows), 1)) > chances.cumsum(axis=1)[:, :2]).sum(axis=1)
    at = (day("02-01") + pd.to_timedelta(days, "D")).round("s")
    return rows.assign(at=at, coupon=ARMS[arm], p=chances[rows.index, arm], spend=rows.spend * 1.6**week)


@pytest.mark.parametrize("propensity", [None, "p"])
def test_a_ramp_up_and_a_launch_pass_the_gate_with_the_periods_that_fit_finds(night, propensity):
    rows = log((0.9, 0.1, 0), (0.5, 0.5, 0), (0.4, 0.3, 0.3))
    prepared = night(rows, time="at", propensity=propensity)
    assert prepared.failed == set()

    roles = frames.Roles(["spend"], (), ["coupon"], "none", None, "retained", "user_id", "at", propensity)
    in_spark, in_memory = prepared.preparation.profile.treatment, frames.prepare(rows, roles)[1].treatment
    assert [len(period.rows) for period in in_spark.periods] == [2, 2, 3]
    for ours, theirs in zip(in_spark.periods, in_memory.periods, strict=True):
        assert (ours.start, ours.rows) == (theirs.start, theirs.rows)
        assert ours.factors == pytest.approx(theirs.factors)


def test_rows_that_were_lost_after_a_launch_are_still_noticed(night):
    rows = log((0.5, 0.5, 0), (0.4, 0.3, 0.3))
    lost = (rows.coupon == "large") & (rows.index % 3 == 0)
    assert night(rows[~lost], time="at", propensity="p").failed == {"arm_shares"}


def test_before_and_after_is_refused(night):
    prepared = night(log((1, 0, 0), (0, 1, 0)), time="at")
    assert "'small' never ran side by side with the control" in prepared.gate.training_faults[0]


def test_an_offer_that_everyone_got_is_left_out_and_the_others_are_kept(night):
    prepared = night(log((0.5, 0.5, 0), (0, 0, 1)), time="at")
    assert prepared.gate.training_faults == []
    assert "'large'" in prepared.message("compared")
    assert prepared.preparation.profile.treatment.arms == ("none", "small")
