"""Each night learns from the assignments of the nights before it."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from disco.data import columns
from disco.evaluation.promotion import decide
from disco_pipelines.report.wording import targeted_spend
from tests.disco.evaluation.world import (
    ARMS,
    TONIGHT,
    allocated,
    config_with,
    evaluated,
    fitted,
    people,
    prepared,
    scores_of,
    truth,
)

USERS = 120_000


@pytest.mark.slow
def test_the_measured_value_of_the_policy_stays_in_line_with_the_truth():
    rng = np.random.default_rng(0)
    config = config_with(total=USERS, cost={"small": 2, "large": 5}, explore=0.2)
    users = people(rng, USERS)
    rates, held_out = truth(users), users[columns.USER_HASH] % 5 == 0
    arm, propensity, champion = rng.integers(3, size=USERS), 1 / 3, None
    for night in range(5):
        # Only last night's rows, so that the first, uniform trial cannot carry the later nights.
        outcome = 1.0 * (rng.random(USERS) < rates[np.arange(USERS), arm])
        logged = {columns.ARM: np.array(ARMS)[arm], columns.PROPENSITY: propensity, columns.OUTCOME: outcome}
        exposures = users.assign(**logged)
        challenger = fitted(exposures[~held_out])
        evaluation = evaluated(prepared(exposures[held_out]), challenger, champion, config.budget)
        assert not evaluation.challenger.faults
        if decide(evaluation, night if champion else None, config.promotion).promote:
            champion = challenger
        found = evaluation.challenger if champion is challenger else evaluation.champion

        scores = scores_of(champion.intervene(users)[list(ARMS)])
        assignments, summary = allocated(scores, config, as_of=TONIGHT + timedelta(night))
        arm, propensity = pd.Index(ARMS).get_indexer(assignments["arm"]), assignments["propensity"]
        true = (rates[np.arange(USERS), arm] - rates[:, 0])[~assignments["explored"]].mean()
        measured = found.policy.targeted.at(targeted_spend(summary))
        print(night, f"true {true:.4f}, measured {measured.value:.4f} ± {measured.error:.4f}")
        assert abs(measured.value - true) < 3 * measured.error < 0.6 * true
        assert true > targeted_spend(summary) * 0.08 / 2  # at random, the best buy is 0.08 for 2
