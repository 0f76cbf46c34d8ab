"""Holdouts in which rules chose the offers, in all rows or in most."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from disco.data import columns
from tests.disco.evaluation.world import (
    PROFILE,
    Formula,
    assigned,
    by_rules,
    distorted,
    evaluated,
    experiment,
    fitted,
)

TARGETED = Formula(profile=assigned("targeted"), propensities=by_rules)
SMALL = 0.08  # the true effect
LARGE = 0.12 * 0.7**2 - 0.02  # among the 70% of users who may get it


@pytest.fixture(scope="module")
def holdout() -> pa.Table:
    return experiment(0, users=60_000, rules=by_rules)


def near(estimate, true) -> bool:
    return abs(estimate.value - true) < 3 * estimate.error < 0.03


def flat(rows) -> np.ndarray:
    return np.full((len(rows), 3), 0.35)


def blind(rows) -> np.ndarray:
    """Knows who never gets an offer, and nothing else of the rules."""
    return (by_rules(rows) > 0) / 3


def test_unadjusted_the_rules_pass_for_an_effect(holdout):
    found = evaluated(holdout, Formula(flat)).challenger
    assert found.offers[0].effect.measured.low > SMALL + 0.05


@pytest.mark.parametrize(
    "changes",
    [{}, {"outcomes": flat}, {"propensities": blind}, {"profile": PROFILE}],
    ids=["both right", "wrong outcomes", "wrong propensities", "noticed and not declared"],
)
def test_effects_are_right_if_either_the_propensities_or_the_outcomes_are(holdout, changes):
    found = evaluated(holdout, replace(TARGETED, **changes), batches=2).challenger
    small, large = found.offers
    assert (found.assignment, found.doubly_robust) == ("targeted", True)
    assert near(small.effect.measured, SMALL)
    assert near(large.effect.measured, LARGE)
    assert near(found.levels["none"].measured, 0.325)
    assert bool(found.faults) == ("outcomes" in changes)
    assert found.metrics()["comparable_share_large"] == pytest.approx(0.7, abs=0.01)


def test_a_policy_is_measured_per_held_out_user_without_the_offers_that_lack_a_comparison():
    def rates(rows):
        return flat(rows) + np.array([0, -0.05, 0.2])

    table = experiment(1, users=30_000, rates=rates, rules=by_rules)
    policy = evaluated(table, replace(TARGETED, outcomes=rates)).challenger.policy
    assert (policy.full_spend, policy.best_offer_spend) == pytest.approx((0.7, 0.7), abs=0.01)
    assert near(policy.targeted.y[-1], 0.7 * 0.2)
    assert near(policy.best_offer_gain, 0.7 * 0.2)
    assert policy.advantage.y[-1].value == pytest.approx(0, abs=1e-3)


def test_the_champion_is_weighed_by_the_challengers_propensities(holdout):
    biased = distorted(lambda uplifts, _: uplifts + 0.1)
    evaluation = evaluated(holdout, TARGETED, biased)
    assert evaluation.champion.assignment == "targeted"
    assert near(evaluation.champion.offers[1].effect.measured, LARGE)
    assert near(evaluation.comparison.improvement, 0.1**2)


def test_on_random_logs_a_targeted_model_is_measured_on_everyone_and_keeps_its_limits():
    found = evaluated(experiment(2, users=30_000), TARGETED, tonight=PROFILE).challenger
    assert found.assignment == "random"
    assert near(found.offers[1].effect.measured, 0.1)
    # Without "large" for the neediest, "small" is the better offer for all but a few.
    assert near(found.policy.targeted.y[-1], SMALL)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("offers", [[0, 1, 0], [0, 0, 0]])
def test_an_offer_with_no_comparison_is_not_measured(holdout, offers):
    model = replace(TARGETED, propensities=lambda rows: by_rules(rows) * np.add([1, 0, 0], offers))
    found = evaluated(holdout[:5_000], model, Formula()).challenger
    assert [offer.effect.measured.known for offer in found.offers] == offers[1:]
    assert not found.faults


def test_a_mixed_log_is_measured_on_its_random_rows_alone(holdout):
    random = experiment(3, users=6_000)
    marks = np.arange(len(holdout) + len(random)) >= len(holdout)
    table = pa.concat_tables([holdout, random]).append_column(columns.RANDOM, pa.array(marks))
    found = evaluated(table, Formula(profile=assigned("mixed")), batches=3).challenger
    alone = evaluated(random).challenger
    assert (found.rows, found.assignment) == (6_000, "mixed")
    for ours, theirs in zip(found.offers, alone.offers, strict=True):
        assert dict(ours.effect.measured) == pytest.approx(dict(theirs.effect.measured))


def test_targeting_that_a_real_model_notices_is_adjusted_for(holdout):
    found = evaluated(holdout, fitted(experiment(4, users=15_000, rules=by_rules).to_pandas())).challenger
    large, small = found.offers  # `fit` sorts the offers
    assert found.assignment == "targeted"
    assert near(small.effect.measured, SMALL)
    assert near(large.effect.measured, LARGE)
    assert large.comparable == pytest.approx(0.7, abs=0.05)
