"""Logs in which rules chose the offers are refused until the config says so."""

import numpy as np
import pandas as pd
import pytest

from disco.data import frames
from tests.jobs.nights import day, experiment


@pytest.fixture
def log() -> pd.DataFrame:
    """A quarter of the rows are from a test. In the rest, big spenders get the coupon, from 17 March."""
    rows = experiment(4_000).assign(in_test=np.arange(4_000) % 4 == 0)
    by_rule = np.where((rows["spend"] > 300) & (rows["at"] > day("03-17")), "small", "none")
    return rows.assign(coupon=rows["coupon"].where(rows["in_test"], by_rule))


def test_targeting_is_refused_until_it_is_declared(night, log):
    declared = night(log, random=False)
    assert declared.preparation.profile.treatment.assignment == "targeted"
    assert not declared.failed
    refusal = night(log).message("balance:spend")
    assert "`random = false`" in refusal
    assert '`random = "COLUMN"`' in refusal


def test_a_mixed_log_is_kept_whole_and_checked_on_its_random_rows(night, log, tmp_path):
    log["p"] = np.where(log["in_test"], 0.5, np.resize([1, np.nan, 0], len(log)))
    log.loc[~log["in_test"] & (log.index < 100), "coupon"] = "vip"
    spelled = np.where(
        log["in_test"], *np.resize([["Yes", "no"], ["1", "0"], ["TRUE", "false"]], (4_000, 2)).T
    )
    log.assign(in_test=spelled).to_csv(tmp_path / "log.csv", index=False)
    mixed = night(tmp_path / "log.csv", random="in_test", propensity="p", time="at")

    assert mixed.failed == {"compared"}
    assert "given only by rule or never beside the control: 'vip'" in mixed.message("compared")
    assert {"balance", "arm_shares"} <= {check.name for check in mixed.gate.checks}
    rows, treatment = mixed.by_user("exposures"), mixed.preparation.profile.treatment
    assert (treatment.assignment, treatment.arms, treatment.periods) == ("mixed", ("none", "small"), ())
    assert mixed.preparation.arm_rows == dict(rows.query("random and not holdout")["arm"].value_counts())

    known = log["coupon"] != "vip"
    roles = frames.Roles(["spend"], (), ["coupon"], "none", None, "retained", "user_id", "at", "p", "in_test")
    in_memory = frames.prepare(log[known], roles)[0]
    for name in ("random", "propensity"):
        np.testing.assert_array_equal(rows[name][known.to_numpy()], in_memory[f"disco_{name}"])


def test_rows_that_are_marked_as_random_must_be_so(night, log):
    marks = np.where(log.index % 4 < 3, "yes", "no").astype(object)
    marks[[1, 2]] = "maybe", None
    wrong = night(log.assign(in_test=marks), random="in_test")
    assert "the rows that column 'in_test' marks as `random` were targeted" in wrong.message("balance:spend")
    assert "'in_test' of exposures must hold true or false, but holds 'maybe' in 2 rows" in wrong.message(
        "readable"
    )


@pytest.mark.parametrize("arms", [["none"], []])
def test_a_log_with_no_random_offer_is_refused(night, log, arms):
    refused = night(
        log.assign(in_test=log["in_test"] & log["coupon"].isin(arms)), random="in_test", time="at"
    )
    assert refused.failed == {"arm_rows"}
    assert "'small' has 0. Leave such an offer's rows out, or set `random` to false" in refused.message(
        "arm_rows"
    )
