"""Where a log is cut, and what its rows then weigh."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from disco.data import columns
from disco.data.experiment_faults import time_fault
from disco.data.periods import compared_rows, count_by_hour, find_periods
from disco.data.profile import Treatment
from disco.data.weights import Weights

ARMS = ("none", "small")


def log(share, days, rows, seed=0, clock=False):
    """`share(time)` is the chance of the offer."""
    random = np.random.default_rng(seed)
    time = random.uniform(0, days, rows) if clock else random.integers(days, size=rows).astype(float)
    arm = np.take(ARMS, random.random(rows) < share(time))
    return pd.DataFrame({columns.TIME: time, columns.ARM: arm, columns.PROPENSITY: np.nan})


def periods_of(rows):
    time, logged = (rows[name].to_numpy() for name in (columns.TIME, columns.PROPENSITY))
    return find_periods(count_by_hour(time, rows[columns.ARM], logged))


def treatment_of(rows):
    shares = tuple(rows[columns.ARM].value_counts(normalize=True)[list(ARMS)])
    return Treatment(columns=("coupon",), arms=ARMS, shares=shares).over(periods_of(rows))


def bias(rows, baseline):
    """The difference in means of an outcome that depends on time alone, before and after weighting."""
    weights, offered = Weights.of(treatment_of(rows), rows), rows[columns.ARM] == "small"
    outcome = baseline(rows[columns.TIME])
    return [
        np.average(outcome, weights=weight * offered) - np.average(outcome, weights=weight * ~offered)
        for weight in (1, weights.inverse_propensity * weights.importance)
    ]


@pytest.mark.parametrize(
    ("share", "days", "rows", "clock"),
    [(0.5, 30, 20_000, False), (0.01, 200, 3_000, False), (0.9, 5, 500, True)],
)
def test_steady_shares_are_seldom_cut(share, days, rows, clock):
    logs = (log(lambda time: share, days, rows, seed, clock) for seed in range(100))
    assert sum(bool(periods_of(each)) for each in logs) <= 5


@pytest.mark.parametrize(
    ("share", "baseline", "days", "rows", "clock"),
    [
        (lambda time: 0.05 + 0.005 * time, lambda time: time / 100, 100, 50_000, False),
        (lambda time: 0.1 + 0.4 * (time % 7 >= 5), lambda time: time % 7 >= 5, 700, 7_000, False),
        (lambda time: 0.1 + 0.4 * (time >= 0.5), lambda time: time >= 0.5, 1, 20_000, True),
        (lambda time: 0.5 * (time >= 200.6), lambda time: time / 400, 400, 40_000, True),
    ],
    ids=["a slow ramp", "weekends in a thin log", "a ramp-up at noon", "a late start"],
)
def test_weights_undo_a_change_of_shares(share, baseline, days, rows, clock):
    before, after = bias(log(share, days, rows, clock=clock), baseline)
    assert abs(after) < before / 10


@given(st.lists(st.sampled_from([0, 0.05, 0.3, 0.5, 1]), min_size=2, max_size=6), st.integers(0, 999))
@settings(derandomize=True, deadline=None, max_examples=30)
def test_both_arms_stand_for_the_same_mix_of_periods(shares, seed):
    rows = log(lambda time: np.take([0.7, *shares], time.astype(int)), len(shares) + 1, 10_000, seed)
    starts = [period.start for period in periods_of(rows)]
    assert bias(rows, lambda time: np.searchsorted(starts, time, side="right") ** 2)[1] == pytest.approx(0)


def test_a_few_test_accounts_before_the_launch_are_not_an_experiment():
    rows = log(lambda time: np.where(time < 20, 0.0005, 0.5), 30, 60_000)
    assert compared_rows(periods_of(rows)).sum() == (rows[columns.TIME] >= 20).sum()


def test_a_control_that_is_logged_at_midnight_is_compared_with_that_days_offers():
    rows = log(lambda time: 0.5, 10, 10_000)
    rows[columns.TIME] += (rows[columns.ARM] == "small") * np.linspace(0.3, 0.8, len(rows))
    assert periods_of(rows) == ()


@pytest.mark.parametrize("days", [20, 400])
def test_the_moment_of_a_switch_from_one_arm_to_the_other_is_no_experiment(days):
    rows = log(lambda time: time > days / 2 + 0.52, days, 100_000, clock=True)
    assert "never ran side by side" in time_fault("at", treatment_of(rows))


def test_logged_propensities_that_missed_a_ramp_up_are_corrected():
    rows = log(lambda time: np.where(time < 5, 0.3, 0.7), 10, 20_000).assign(**{columns.PROPENSITY: 0.5})
    assert bias(rows, lambda time: time >= 5) == pytest.approx([0.4, 0], abs=0.02)


def test_offers_that_take_turns_beside_the_control_are_all_compared():
    rows = log(lambda time: 0.5, 90, 54_000, clock=True)
    offer = np.take(["a", "b", "c"], (rows[columns.TIME] // 2 % 3).astype(int))
    rows[columns.ARM] = rows[columns.ARM].where(rows[columns.ARM] == "none", offer)
    assert compared_rows(periods_of(rows), beside="none").sum() == len(rows)


def test_lists_whose_controls_are_logged_at_midnight_are_compared_after_a_large_experiment():
    random, arms = np.random.default_rng(0), ["none", "small", "large"]
    first, listed = random.choice(arms, 20_000), random.choice(arms, 2_000, p=[0.1, 0.6, 0.3])
    sent = 10 + np.arange(2_000) % 4 + np.where(listed == "none", 0, 0.4)
    time, arm = np.append(np.full(20_000, 0.4), sent), pd.Series([*first, *listed])
    periods = find_periods(count_by_hour(time, arm, np.full(len(arm), np.nan)))
    assert compared_rows(periods).sum() == len(arm)
