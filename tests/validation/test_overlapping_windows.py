"""Logs from elsewhere, in which offers came faster than their 7-day windows closed."""

import numpy as np
import pandas as pd
import pytest

from tests.jobs.nights import AS_OF

USERS, DAYS, EFFECT = 6_000, 20, 0.3


def daily(chance, users=USERS):
    """`chance(spend, holds_a_coupon)` is that of an offer. Coupons last a week, and do not stack."""
    random = np.random.default_rng(0)
    spend, offered, rows = random.random(users), np.zeros((DAYS + 7, users), bool), []
    for day in range(DAYS):
        p = chance(spend, offered[max(day - 6, 0) : day].any(axis=0)) * np.ones(users)
        offered[day] = random.random(users) < p
        rows.append(pd.DataFrame({"day": day, "p": np.where(offered[day], p, 1 - p)}))
    held = np.array([offered[max(day - 6, 0) : day + 1].any(axis=0) for day in range(DAYS + 7)])
    rate = np.concatenate([0.2 + EFFECT * held[day : day + 7].mean(axis=0) for day in range(DAYS)])
    log = pd.concat(rows).rename_axis("user_id").reset_index()
    return log.assign(
        at=pd.Timestamp(AS_OF) - pd.to_timedelta(DAYS - log["day"], "D"),
        coupon=np.where(offered[:DAYS].ravel(), "small", "none"),
        retained=1 * (random.random(len(log)) < rate),
        spend=np.tile(spend, DAYS),
    )


def prepared(night, log):
    return night(log, features=["spend"], time="at", propensity="p", outcome_window_days=7)


def test_independent_draws_give_the_true_effect_from_the_rows_that_are_clear(night):
    log = daily(lambda *_: 0.12)
    assert log.groupby("coupon")["retained"].mean().diff()["small"] < EFFECT - 0.1
    found = prepared(night, log)
    assert found.failed == set()
    assert found.table("exposures").groupby("arm")["outcome"].mean().diff()["small"] == pytest.approx(
        EFFECT, abs=0.04
    )


@pytest.mark.parametrize(
    ("chance", "message"),
    [
        (lambda _, holds: np.where(holds, 0, 0.2), "of 'none' but 0% of 'small'"),
        (lambda spend, _: np.where(spend > 0.7, 0.95, 0.02), "users who usually get offers"),
    ],
    ids=["a frequency cap", "the same users every night"],
)
def test_a_log_whose_clear_rows_are_no_experiment_is_refused(night, chance, message):
    found = prepared(night, daily(chance, users=2_000))
    assert message in found.message("overlap")
    assert found.gate.training_faults
