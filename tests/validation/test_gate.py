"""Faults that would make the result wrong stop the night, and harmless change does not."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from disco.config import Gate
from disco.data import columns
from disco.data.preparation import Reason
from disco.limits import MAX_CATEGORY_LEVELS
from disco_validation.checks.arm_shares import check_arm_shares
from disco_validation.checks.experiment_design import check_levels
from tests.jobs.nights import day, experiment


@pytest.fixture(scope="module")
def faulty(night):
    rows = experiment(2000).astype({"retained": float})
    users = rows[["user_id", "spend", "city"]].assign(
        opted_in=1,
        after=rows.retained * rows.spend,
        used_coupon=(rows.coupon == "small") & (rows.spend > 400),
    )
    users.loc[20, "spend"] = np.inf
    users.loc[21, "opted_in"] = 2
    users = pd.concat([users[:1800], users[30:32]])
    rows.loc[[1, 2], "retained"] = np.nan
    rows.loc[3, "p"] = 0
    rows.loc[4, "coupon"] = None
    rows.loc[5:9, "coupon"] = "Small"
    rows.loc[10, "at"] = pd.NaT
    rows = pd.concat([rows, rows[11:12]])
    features = ["spend", "city", "after", "used_coupon"]
    users = users, {"eligible": "opted_in", "static": True}
    return night(rows, users, features=features, time="at", propensity="p")


@pytest.mark.parametrize(
    ("check", "words"),
    [
        ("filled:retained", "'retained' has no value in 2 rows, such as ids '00001', '00002'"),
        ("range:p", "'p' is not above 0 and at most 1 in 1 row, such as ids '00003'"),
        ("filled:coupon", "'coupon' has no value (if a blank means the control"),
        ("filled:coupon", "in 1 row, such as ids '00004'"),
        ("arm_rows", "needs 20 training rows, but 'Small' has"),
        ("arm_names", "'Small' and 'small'"),
        ("readable", "column 'at' of exposures must hold a date"),
        ("readable", "column 'spend' of users must hold a finite number, but holds 'Infinity' in 1 row"),
        ("readable", "column 'opted_in' of users must hold true or false, but holds '2'"),
        ("unique", "'at' has the same time more than once for some users: 2 rows, such as ids '00011'"),
        ("unique", "and the table has no `time`: 4 rows, such as ids '00030', '00031'"),
        ("unknown_users", "not in the users table in 200 rows, such as ids '01800'"),
        ("leak:after", "'after' copies the outcome"),
        ("balance:used_coupon", "'used_coupon' predicts the arm"),
    ],
)
def test_all_faults_are_reported_at_once(faulty, check, words):
    assert words in faulty.message(check)


def test_only_faults_in_the_users_stop_scoring(faulty):
    assert len(faulty.gate.scoring_faults) == 3
    assert all(fault.startswith("users: ") for fault in faulty.gate.scoring_faults)


def test_an_allowed_check_is_still_reported(faulty):
    result = faulty.gate_with(None, gate=Gate(allow=("leak:after", "unknown_users")))
    assert len(result.notices) == 2
    assert len(result.training_faults) == len(faulty.gate.training_faults) - 2


def test_a_check_of_fact_cannot_be_allowed():
    with pytest.raises(ValueError, match="'unique' cannot be allowed"):
        Gate(allow=("unique",))


def test_an_empty_table_is_refused(night):
    prepared = night(experiment().head(0), time="at", propensity="p")
    assert prepared.preparation.profile is None
    assert prepared.gate.training_faults == ["exposures: the table has no rows."]
    assert len(prepared.gate.scoring_faults) == 1


def test_a_wrong_control_a_constant_outcome_and_twin_snapshots_stop_training_only(night):
    rows = experiment().assign(retained=0)
    snapshots = pd.concat([rows.assign(at=day("03-01")), rows[:1].assign(at=day("03-01"), spend=1.0)])
    snapshots = pd.concat([snapshots, rows.assign(at=day("03-30"))])
    prepared = night(rows, (snapshots, {"time": "at"}), time="at", control="nothing")
    assert prepared.failed == {"control", "outcome_varies", "one_snapshot"}
    assert "never holds the control, 'nothing'. Its arms are 'none', 'small'" in prepared.message("control")
    assert prepared.gate.scoring_faults == []


def test_tonights_users_are_compared_with_the_champions_training_rows(night):
    champion = night(experiment()).preparation.profile
    tonight = experiment(seed=1)
    prepared = night(tonight.assign(spend=tonight.spend * 100))
    assert prepared.failed == set()
    [fault] = prepared.gate_with(champion).scoring_faults
    assert "column 'spend' is far outside its range" in fault


def with_history(night, before, tonight, **settings):
    """Exposures that join an old snapshot, and another snapshot of last night."""
    snapshots = pd.concat([before.assign(at=day("03-01")), tonight.assign(at=day("03-30"))])
    return night(experiment(), (snapshots, {"time": "at"}), time="at", **settings)


def test_history_in_cents_stops_training_and_the_champion_scores(night):
    rows = experiment()
    champion = night(rows).preparation.profile
    prepared = with_history(night, rows.assign(spend=rows.spend * 100), rows)
    result = prepared.gate_with(champion)
    [fault] = result.training_faults
    assert "column 'spend' does not match tonight's users" in fault
    assert result.scoring_faults == []


def test_one_day_in_other_units_stops_training(night):
    rows = experiment(1500)
    rows.loc[rows["at"] == rows["at"].min(), "spend"] /= 100
    [fault] = night(rows, time="at").gate.training_faults
    assert "column 'spend' changes its units" in fault


def test_a_zero_filled_count_stops_the_night_and_calendar_features_do_not(night):
    def snapshot(at, orders):
        calendar = {"weekday": at.day_of_week, "month": at.month_name(), "date": at.day}
        return experiment().assign(at=at, orders=orders, **calendar)

    orders = np.arange(600) % 3
    days = [day("02-27"), day("03-14"), day("03-16"), day("03-18")]
    snapshots = pd.concat([*(snapshot(at, orders) for at in days), snapshot(day("04-01"), 0)])
    settings = {"features": ["orders", "weekday", "month", "date"], "as_of": day("04-02").date()}
    prepared = night(experiment(), (snapshots, {"time": "at"}), time="at", **settings)
    profile = prepared.preparation.profile
    assert profile.calendar == ("weekday", "month", "date")
    for champion in (None, profile.model_copy(update={"calendar": None})):
        [fault] = prepared.gate_with(champion).scoring_faults
        assert "column 'orders' is 0 for all users" in fault


def test_an_arm_that_was_only_given_for_certain_is_left_out(night):
    rows = experiment()
    rows.loc[:4, ["coupon", "p"]] = "apology", 1.0
    rows.loc[5, "p"] = 1.0
    prepared = night(rows, propensity="p")
    assert prepared.gate.training_faults == []
    assert "'apology'" in prepared.message("compared")
    assert prepared.left_out == {("exposures", Reason.CERTAIN): 6}
    assert prepared.preparation.profile.treatment.arms == ("none", "small")
    assert prepared.preparation.uncompared_arms == ("apology",)
    assert prepared.by_user("exposures", "latest").index.tolist() == rows.user_id[5:].tolist()
    assert prepared.preparation.population_rows == len(rows)


def logged_arms(spark, arm, propensity, user=None):
    user = np.arange(len(arm)) if user is None else user
    rows = pd.DataFrame({columns.USER_HASH: user, columns.ARM: arm, columns.PROPENSITY: propensity})
    return spark.createDataFrame(pa.Table.from_pandas(rows))


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.95, 0.05), (1 / 3, 1 / 3, 1 / 3)])
def test_a_planned_split_passes_until_5_percent_of_control_rows_are_lost(spark, shares):
    random = np.random.default_rng(0)
    arm = random.choice(len(shares), 300_000, p=shares)
    labels, rounded = np.array(["none", "small", "large"])[arm], np.round(shares, 2)[arm]
    assert check_arm_shares(logged_arms(spark, labels, rounded), "p").passed
    kept = (arm > 0) | (random.random(len(arm)) > 0.05)
    assert not check_arm_shares(logged_arms(spark, labels[kept], rounded[kept]), "p").passed


def test_users_who_keep_their_arm_count_as_one_draw(spark):
    arm = np.repeat(["none"] * 520 + ["small"] * 480, 50)
    assert check_arm_shares(logged_arms(spark, arm, 0.5, user=np.arange(50_000) // 50), "p").passed
    assert not check_arm_shares(logged_arms(spark, arm, 0.5), "p").passed


def test_a_feature_with_too_many_labels_is_refused(spark, faulty):
    rows = 2 * MAX_CATEGORY_LEVELS
    table = spark.range(rows).selectExpr("string(id) AS city")
    [check] = check_levels(table, faulty.preparation.model_copy(update={"training_rows": rows}))
    assert "the limit is 100,000" in check.message
