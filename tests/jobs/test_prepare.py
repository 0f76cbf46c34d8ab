"""Ids, the split, labels, doses and the profile."""

import numpy as np
import pandas as pd
import pytest

from disco.data.doses import nearest_offer
from disco.data.duplicate_rows import twin_sets
from disco.data.labels import label_of
from disco.data.profile import describe_features
from disco.errors import DataError
from disco.limits import MAX_ARMS
from tests.jobs.nights import assert_same_tables, experiment


@pytest.fixture(scope="module")
def plain(night):
    return night(experiment(3000))


def test_the_profile_describes_the_training_split_alone(plain):
    rows = plain.table("exposures")
    training, profile = rows[~rows.holdout], plain.preparation.profile
    assert profile.rows == len(training)
    assert profile.features == describe_features(training, ["spend", "city"], ["city"])
    assert profile.treatment.arms == ("none", "small")
    assert profile.treatment.shares[0] == (training.arm == "none").mean()
    assert (profile.outcome.binary, profile.outcome.zeros) == (True, (training.outcome == 0).mean())


def test_the_outcomes_usual_range_leaves_out_three_rows_at_each_end(night):
    prepared = night(experiment(), outcome="spend", features=["city"])
    ordered = prepared.table("exposures").query("not holdout").outcome.sort_values().tolist()
    assert prepared.preparation.profile.outcome.usual_range == (ordered[3], ordered[-4])


def test_a_fifth_of_users_is_held_out_and_always_the_same_fifth(plain):
    holdout = plain.by_user("exposures").holdout
    assert holdout.mean() == pytest.approx(0.2, abs=0.02)
    # Champions in users' registries rely on this list never changing.
    assert holdout.index[holdout][:2].tolist() == ["00007", "00009"]


def test_without_ids_a_row_keeps_its_side_when_the_file_is_reordered_or_grows(night, tmp_path):
    rows = experiment(1000).assign(spend=np.arange(1000) % 5)  # so many alike that none pass for twins
    grown = pd.concat([rows, experiment(500, seed=1)], ignore_index=True).sample(frac=1, random_state=0)
    for name, part in (("a", grown[:100]), ("b", grown[100:])):
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    before, after = night(rows, user_id=None), night(tmp_path, user_id=None)
    assert before.preparation.split == after.preparation.split

    first, second = (prepared.table("exposures").set_index("user_hash") for prepared in (before, after))
    assert first.index.is_unique
    same = ["holdout", "arm", "outcome", "spend", "city"]
    pd.testing.assert_frame_equal(first[same], second.loc[first.index, same])
    positions = after.by_user("population")
    assert positions.index.tolist() == list(range(1500))
    assert positions.spend.tolist() == grown.spend.astype("float32").tolist()


def test_repeated_exposures_without_times_give_the_same_tables_in_any_order(night):
    rows = experiment().assign(user_id=np.arange(600) // 3)
    prepared = night(rows)
    assert (prepared.preparation.population_rows, prepared.preparation.repeats) == (200, False)
    assert_same_tables(prepared, night(rows[::-1]))


def test_ids_stay_distinct_and_come_back_as_given(night, tmp_path):
    ids = ["007", "7", str(2**53), str(2**53 + 1)]
    experiment(4).assign(user_id=ids).to_csv(tmp_path / "rows.csv", index=False)
    assert sorted(night(tmp_path / "rows.csv").table("population").user_id) == ids

    users = experiment(3).assign(user_id=[7, 2**53, 2**53 + 1])
    joined = night(tmp_path / "rows.csv", users)
    assert (
        joined.by_user("exposures", "latest").spend.to_dict()
        == users.set_index("user_id").spend.astype("float32").to_dict()
    )
    assert joined.left_out == {("exposures", "user not in the users table"): 1}


def test_parquet_as_pandas_writes_it_is_read_with_any_column_names(night):
    rows = experiment().set_index("user_id")
    rows["at"] = rows["at"].dt.tz_localize("Europe/Zurich").dt.as_unit("ns")
    rows["coupon"] = np.where(rows.coupon == "none", 0.0, 2.5)
    extra = {
        "a.b `c`": pd.array([1, None, 3] * 200, "Int64"),
        "City": rows.city.astype("category"),
        "it's {on}": rows.spend > 400,
        "zone": [1.0, np.nan, 1e7] * 200,
        "empty": None,
    }
    features = ["city", *extra]
    prepared = night(
        rows.assign(**extra), features=features, top={"categorical": ["zone"]}, time="at", control=0
    )
    found = prepared.by_user("exposures")
    since_1970 = (rows["at"] - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    np.testing.assert_allclose(found.time, since_1970, rtol=1e-14)
    np.testing.assert_array_equal(found["a.b `c`"], [1, np.nan, 3] * 200)
    assert found["it's {on}"].tolist() == (rows.spend > 400).tolist()
    assert set(found.zone.dropna()) == {label_of(1.0), label_of(1e7)}
    assert prepared.preparation.profile.treatment.arms == ("0", "2.5")
    assert prepared.preparation.categorical == ("city", "City", "zone")
    types = ["string", "double", "string", "boolean", "double", "double"]
    assert prepared.preparation.feature_types == dict(zip(features, types, strict=True))
    assert prepared.failed == set()


def test_a_catalog_table_and_partitioned_parquet_are_read_like_a_file(night, spark, plain, tmp_path):
    rows = spark.read.parquet(plain.config.exposures.path)
    rows.write.saveAsTable("people")
    rows.write.partitionBy("coupon").parquet(str(tmp_path / "log [1]"))
    prepared = night(tmp_path / "log [1]", (None, {"table": "people"}))
    assert prepared.preparation.profile == plain.preparation.profile


def test_doses_are_kept_and_matched_to_the_offers_near_them(night):
    doses = [(0, 0), (5, 20), (5.4, 21), (10, 40), (7.5, 30), (5, 40)]
    arms = ["control", "small", "small", "large", "", ""]
    rows = experiment(1200).assign(user_id=np.arange(1200) // 6, at=np.arange(1200) % 6)
    rows[["discount", "minimum"]] = doses * 200
    offers = {"small": (5, 20), "large": (10, 40), "huge": (50, 40)}
    settings = {"treatment": ("discount", "minimum"), "control": (0, 0), "time": "at"}
    prepared = night(rows, top={"offers": offers}, **settings)

    found = prepared.by_user("exposures").loc[0]
    assert found.arm.fillna("").tolist() == arms
    assert list(zip(found.dose_0, found.dose_1, strict=True)) == doses
    treatment = prepared.preparation.profile.treatment
    assert dict(zip(treatment.arms, treatment.offers, strict=True)) == {"control": (0, 0), **offers}
    in_time, fault = sorted(prepared.gate.training_faults, key=lambda text: "side by side" not in text)
    assert "never ran side by side" in in_time, "everyone got the same dose on each day"
    assert "'huge' has discount = 50, but the logged doses run from 0 to 10" in fault


def test_too_many_arms_are_refused(night):
    with pytest.raises(DataError, match=f"'coupon' has more than {MAX_ARMS} arms"):
        night(experiment().assign(coupon=range(600)))


@pytest.mark.slow
def test_hillstrom_and_notifications_pass_as_they_stand(night, public_data):
    features = pd.read_csv(public_data / "hillstrom.csv", nrows=1).columns[:8].tolist()
    roles = {"treatment": "segment", "control": "No E-Mail", "outcome": "visit", "user_id": None}
    hillstrom = night(public_data / "hillstrom.csv", features=features, **roles)
    assert hillstrom.table("population").user_id.nunique() == 64_000
    assert hillstrom.table("population").user_hash.nunique() > 63_500, (
        "few of its identical rows pass for twins"
    )
    assert hillstrom.failed == set()

    roles = {"treatment": "arm", "outcome": "opened", "user_id": "user", "time": "day"}
    trial = night(public_data / "notifications.csv", features=["age_band", "gender", "employment"], **roles)
    rows = trial.table("exposures")
    twice = rows[(rows.arm != "none") & rows.groupby("user_id").arm.shift(-1).isin(["new", "standard"])]
    assert twice.outcome.value_counts().to_dict() == {0: 3140, 1: 466}
    assert trial.failed == set()


def test_codes_with_leading_zeros_are_text_to_the_registered_model(night, tmp_path):
    rows = experiment()
    rows.assign(postcode=["01234", "56789"] * 300, zone=[1, 20] * 300).to_csv(
        tmp_path / "log.csv", index=False
    )
    codes = ["postcode", "zone"]
    prepared = night(tmp_path / "log.csv", features=codes, top={"categorical": codes})
    assert prepared.preparation.feature_types == {"postcode": "string", "zone": "long"}
    assert set(prepared.preparation.profile.features[0].shares) == {"01234", "56789"}


def test_a_file_that_was_loaded_twice_has_the_twins_that_fit_finds_each_on_one_side(night):
    rows = experiment(1000).assign(spend=lambda rows: rows.spend.where(rows.index < 600, rows.index % 30))
    rows = pd.concat([rows, rows[:500]], ignore_index=True)
    found = night(rows, user_id=None).by_user("exposures")
    assert found.holdout[:500].tolist() == found.holdout[1000:].tolist()
    in_memory = twin_sets(rows[["spend", "city"]], rows[["coupon", "retained"]])
    assert pd.factorize(found.user_hash)[0].tolist() == pd.factorize(in_memory)[0].tolist()


def test_doses_are_matched_to_offers_as_fit_matches_them(night):
    rows = experiment().assign(coupon=np.random.default_rng(0).uniform(0, 10, 600))
    found = night(rows, top={"offers": {"small": 3, "large": 10}}, control=0).by_user("exposures")
    nearest = nearest_offer(rows[["coupon"]].to_numpy(), np.array([[0], [3], [10]]))
    assert found.arm.fillna("").tolist() == np.take(["control", "small", "large", ""], nearest).tolist()
