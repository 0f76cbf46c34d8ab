"""The gate's judgements on samples, which need no Spark."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from disco.data import columns
from disco.data.drift import change_of_units, measure_drift
from disco.data.profile import Treatment, describe_levels, describe_numbers
from disco_validation.checks.leaks_and_balance import check_balance, check_leaks
from tests.jobs.nights import config_for

ROWS = 20_000


def failures(check, x, arm="none", outcome=0.0, propensity=None, user=None):
    sample = pd.DataFrame(
        {"x": x, columns.ARM: arm, columns.OUTCOME: outcome, columns.PROPENSITY: propensity}
    )
    sample[columns.USER_HASH] = sample.index if user is None else user
    sample[columns.TIME] = sample.index
    config = config_for("unused", "unused", features=["x"], propensity=None if propensity is None else "p")
    shares = sample[columns.ARM].value_counts(normalize=True)
    treatment = Treatment(columns=["coupon"], arms=list(shares.index), shares=list(shares))
    arguments = (sample, config, treatment) if check is check_balance else (sample, config)
    return [result.name for result in check(*arguments) if not result.passed]


def targeted(random, rows, explore):
    x = random.normal(size=rows)
    favourite = (x > 0).astype(int)
    arm = np.where(random.random(rows) < explore, random.integers(3, size=rows), favourite)
    return x, np.array(["none", "small", "large"])[arm], (1 - explore) * (arm == favourite) + explore / 3


@given(st.integers(0, 2**32), st.sampled_from([100, 1000, ROWS]), st.sampled_from([0.02, 0.05, 0.5, 1]))
@settings(derandomize=True, deadline=None, max_examples=60)
def test_targeting_with_true_propensities_is_balanced(seed, rows, explore):
    x, arm, propensity = targeted(np.random.default_rng(seed), rows, explore)
    assert failures(check_balance, x, arm, propensity=propensity) == []


def test_targeting_without_propensities_is_refused():
    x, arm, _ = targeted(np.random.default_rng(0), 2000, 0.5)
    assert failures(check_balance, x, arm) == ["balance:x"]
    assert failures(check_balance, np.where(x > 0, "high", "low"), arm) == ["balance:x"]
    assert failures(check_balance, np.where(x > 0, np.nan, 1), arm) == ["balance:x"]


def test_users_who_keep_their_arm_do_not_look_imbalanced():
    random = np.random.default_rng(0)
    x, arm = random.normal(size=60).repeat(300), random.choice(["none", "small"], 60).repeat(300)
    assert failures(check_balance, x, arm, user=np.arange(60).repeat(300)) == []


def test_a_copy_of_the_outcome_is_found_in_any_disguise_but_a_good_predictor_passes():
    random = np.random.default_rng(0)
    past = random.normal(size=ROWS)
    spend = np.exp(past + 0.2 * random.normal(size=ROWS))
    ordered = (past + 0.3 * random.normal(size=ROWS) > 1).astype(float)
    for copy in (1 - ordered, ordered * spend, np.where(ordered, past, np.nan), np.where(ordered, "y", "n")):
        assert failures(check_leaks, copy, outcome=ordered) == ["leak:x"]
    assert failures(check_leaks, -np.log(spend), outcome=spend) == ["leak:x"]
    for honest in (past, np.arange(ROWS).astype(str), np.full(ROWS, np.nan)):
        assert failures(check_leaks, honest, outcome=spend) == []
        assert failures(check_leaks, honest, outcome=ordered) == []


@given(st.lists(st.floats(-1e6, 1e6, width=32) | st.just(np.nan), min_size=1, max_size=200))
@settings(derandomize=True, deadline=None)
def test_a_sample_has_not_drifted_from_itself(values):
    drift = measure_drift(describe_numbers("x", np.array(values)), pd.Series(values))
    assert drift.broken is None
    assert drift.distance <= 1 / max(np.isfinite(values).sum(), 1)


@pytest.mark.parametrize(
    ("change", "broken"),
    [
        (lambda x: x * 1.5, None),
        (lambda x: x.mask(x.index % 5 == 0), None),
        (lambda x: x * 100, "far outside its range"),
        (lambda x: x / 100, "has shrunk"),
        (lambda x: x * 0, "has shrunk"),
        (lambda x: x * np.nan, "is missing for 100% of users"),
        (lambda x: x.astype(str), "was numeric in training, but holds text"),
    ],
)
def test_a_broken_number_stops_scoring_but_a_busy_season_does_not(change, broken):
    before, after = np.random.default_rng(0).lognormal(size=(2, ROWS))
    drift = measure_drift(describe_numbers("x", before), change(pd.Series(after)))
    assert broken in drift.broken if broken else drift.broken is None


def test_the_distance_is_kolmogorov_smirnov():
    before, after = np.random.default_rng(0).normal(size=(2, ROWS))
    drift = measure_drift(describe_numbers("x", before), pd.Series(after + 1))
    assert drift.distance == pytest.approx(0.383, abs=0.015)


def test_a_weekday_may_be_the_same_for_everyone_tonight():
    assert measure_drift(describe_numbers("x", np.arange(700.0) % 7), pd.Series([3.0] * 700)).broken is None


def test_recoded_labels_stop_scoring_but_a_new_city_does_not():
    cities = pd.Series(["Paris", "Rome"] * 400)
    trained = describe_levels("city", cities)
    grown = measure_drift(trained, pd.concat([cities, pd.Series(["Oslo"] * 200)]))
    assert (grown.broken, grown.distance) == (None, pytest.approx(0.2))
    assert "new labels, such as 'PARIS'" in measure_drift(trained, cities.str.upper()).broken


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_a_count_or_flag_may_not_become_one_value(value):
    random = np.random.default_rng(0)
    tonight = pd.Series([value] * 2000)
    for before in (random.poisson(0.4, ROWS), random.random(ROWS) < 0.05):
        trained = describe_numbers("x", before.astype(float))
        assert f"is {value:g} for all users" in measure_drift(trained, tonight, calendar=False).broken
    labels = describe_levels("x", pd.Series(["web", "app"] * 50))
    assert "is 'web' for all users" in measure_drift(labels, pd.Series(["web"] * 99), calendar=False).broken


def test_a_rare_flag_may_be_absent_from_a_small_population():
    trained = describe_numbers("x", (np.arange(ROWS) % 80 == 0).astype(float))
    assert measure_drift(trained, pd.Series([0.0] * 300), calendar=False).broken is None
    assert measure_drift(trained, pd.Series([0.0] * 30_000), calendar=False).broken


@pytest.mark.parametrize(
    ("scale", "found"),
    [
        (lambda day: np.where(day < 10, 100, 1), True),
        (lambda day: np.where((day > 100) & (day < 105), 100, 1), True),
        (lambda day: np.where(day < 60, 0.01, 1), True),
        (lambda day: 1.03**day, False),
        (lambda day: np.where(day % 90 < 10, 6, 1), False),
    ],
)
def test_a_change_of_units_is_told_from_growth_and_seasons(scale, found):
    random = np.random.default_rng(0)
    days = random.integers(0, 180, ROWS)
    spend = random.lognormal(3, 1.5, ROWS) * (random.random(ROWS) < 0.6) * scale(days)
    assert bool(change_of_units(pd.Series(spend), pd.Series(days))) == found


@pytest.mark.parametrize(("filled", "refused"), [(0.8, True), (0.2, False)])
def test_a_count_that_is_zero_for_most_users_tonight_is_refused(filled, refused):
    before, after = np.random.default_rng(0).poisson(3.0, (2, ROWS)).astype(float)
    after[: int(filled * ROWS)] = 0
    broken = measure_drift(describe_numbers("x", before), pd.Series(after), calendar=False).broken
    assert "is 0 for 81% of users" in broken if refused else broken is None
