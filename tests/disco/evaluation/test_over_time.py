"""Evaluation compares arms within the periods in which they ran side by side."""

import numpy as np
import pyarrow.compute as pc
import pytest

from disco.config.decisions import Budget
from disco.data import columns
from disco.data.periods import count_by_hour, find_periods
from tests.disco.evaluation.test_evaluation import BUDGET, TRUE_EFFECTS, near, true_policy_value
from tests.disco.evaluation.world import ARMS, PROFILE, Formula, evaluated, people, prepared, truth


def holdout(weeks, logged=False, rates=truth):
    """Each week has its arms' shares, and a rate 0.1 above the last one's. Also returns the true model."""
    rng = np.random.default_rng(0)
    frame, week = people(rng, 150_000), rng.integers(len(weeks), size=150_000)
    chances = np.array(weeks)[week]
    arm = (rng.random((len(frame), 1)) > chances.cumsum(axis=1)[:, :2]).sum(axis=1)
    given = frame.index, arm
    frame[columns.TIME], frame[columns.ARM] = 7.0 * week, np.take(ARMS, arm)
    frame[columns.PROPENSITY] = chances[given] if logged else np.nan
    frame[columns.OUTCOME] = 1.0 * (rng.random(len(frame)) < rates(frame)[given] + 0.1 * (week - week.mean()))
    periods = find_periods(
        count_by_hour(7.0 * week, frame[columns.ARM], frame[columns.PROPENSITY].to_numpy())
    )
    profile = PROFILE.model_copy(update={"treatment": PROFILE.treatment.over(periods)})
    return prepared(frame), Formula(rates, profile)


def test_a_ramp_up_in_a_rising_market_measures_no_effect():
    table, model = holdout(
        [(0.9, 0.05, 0.05), (0.5, 0.25, 0.25)], rates=lambda rows: truth(rows)[:, [0, 0, 0]]
    )
    found = evaluated(table, model, budget=Budget(total=1, cost={"small": 2, "large": 5})).challenger
    assert all(near(offer.effect.measured, 0) for offer in found.offers)
    assert not near(evaluated(table).challenger.offers[0].effect.measured, 0), "as it is without the periods"


@pytest.mark.parametrize("logged", [False, True])
def test_offers_that_never_ran_together_are_each_measured_and_so_is_their_mix(logged):
    table, model = holdout([(0.5, 0.5, 0), (1, 0, 0), (0.3, 0, 0.7)], logged)
    found = evaluated(table, model, budget=BUDGET, batches=3).challenger
    for offer, effect in zip(found.offers, TRUE_EFFECTS, strict=True):
        assert near(offer.effect.measured, effect)
        assert offer.effect.measured.error < 0.006
    assert near(found.policy.targeted.at(0.6), true_policy_value(model, 0.6))
    assert not found.faults


def test_two_models_are_compared_on_the_users_of_the_periods_with_a_contrast():
    table, model = holdout([(1, 0, 0), (0.4, 0.3, 0.3)])
    # Users of the first week alone are new, and the champion is wrong only about them.
    table = table.append_column("new", pc.equal(table[columns.TIME], 0))
    champion = Formula(lambda rows: truth(rows) + np.outer(rows["new"], [0, 0.2, 0.2]), model.profile)
    assert evaluated(table, model, champion).comparison.improvement.value == pytest.approx(0)
