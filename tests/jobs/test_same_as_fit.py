"""Spark and `fit` prepare the same rows alike. Periods, twins and doses are compared in their own tests."""

import pandas as pd

from disco.data import frames
from disco.data.user_hash import user_hashes
from tests.jobs.joins.test_timeline import TONIGHT, history


def test_exposures_are_kept_and_marked_alike(night):
    rows = history()[0].loc[lambda rows: rows["at"] <= TONIGHT].assign(spend=1.0)
    in_spark = night(rows, features=["spend"], time="at", propensity="p").table("exposures")
    roles = frames.Roles(["spend"], (), ["coupon"], "none", None, "retained", "user_id", "at", "p")
    in_memory = frames.prepare(rows, roles)[0].rename(columns=lambda name: name.removeprefix("disco_"))

    names = ["time", "arm", "outcome", "propensity", "repeated"]
    ours, theirs = (
        each.sort_values([user, "time"], ignore_index=True)[names].astype({"arm": "str"})
        for each, user in ((in_spark, "user_id"), (in_memory, "user_hash"))
    )
    assert (ours.propensity == 1).any()
    pd.testing.assert_frame_equal(ours, theirs)


def test_ids_are_hashed_alike(spark):
    texts = pd.Series([("Zürich-0123456789" * 6)[:length] for length in range(100)])
    for ids in (texts, pd.Series([0, -5, 2**62, 0])):
        keys = spark.createDataFrame(ids.to_frame("id")).selectExpr("xxhash64(cast(id AS string))")
        assert [key for [key] in keys.collect()] == user_hashes(ids).tolist()
