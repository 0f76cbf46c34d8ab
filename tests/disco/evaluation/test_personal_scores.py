"""Here `need` stands for a trait: only the personal scores see it."""

from dataclasses import replace

import numpy as np
import pytest

from tests.disco.evaluation.world import (
    Formula,
    blurred,
    config_with,
    distorted,
    evaluated,
    experiment,
    truth,
)

BUDGET = config_with(total=1_000, cost={"small": 2, "large": 5}).budget
AVERAGE = distorted(lambda uplifts, rows: np.array([0.08, 0.1]))


@pytest.fixture(scope="module")
def holdout():
    return experiment(20, users=40_000)


def test_history_is_worth_the_fall_in_error_and_the_gain_that_it_adds(holdout):
    found = evaluated(holdout, replace(AVERAGE, personal_outcomes=truth), budget=BUDGET, batches=3).challenger
    alone = [evaluated(holdout, model, budget=BUDGET).challenger for model in (AVERAGE, Formula())]
    variance = (truth(holdout)[:, 1:] - truth(holdout)[:, :1]).var(axis=0).mean()
    worth, added = found.history, alone[1].policy.targeted.at(1).value - alone[0].policy.targeted.at(1).value
    assert worth.used
    assert worth.improvement.value == pytest.approx(variance, abs=3 * worth.improvement.error)
    assert worth.advantage.at(1).low > 0
    assert worth.advantage.at(1).value == pytest.approx(added, abs=0.003)
    assert found.policy.targeted.at(1).value == pytest.approx(alone[1].policy.targeted.at(1).value)
    assert found.metrics()["auuc_large"] == pytest.approx(0, abs=1e-9)
    assert found.metrics()["personal_auuc_large"] == pytest.approx(alone[1].metrics()["auuc_large"])


def test_personal_scores_that_are_measurably_worse_are_not_used(holdout):
    found = evaluated(holdout, Formula(personal_outcomes=blurred(0.2, 3).outcomes), budget=BUDGET).challenger
    assert not found.history.used
    assert found.policy == evaluated(holdout, budget=BUDGET).challenger.policy


def test_promotion_compares_the_scores_that_would_spend(holdout):
    good, champion = replace(AVERAGE, personal_outcomes=truth), blurred(0.05, 2)
    assert evaluated(holdout, AVERAGE, champion).comparison.improvement.high < 0
    assert evaluated(holdout, good, champion).comparison == evaluated(holdout, Formula(), champion).comparison
    assert evaluated(holdout, AVERAGE, good).comparison.improvement.high < 0
