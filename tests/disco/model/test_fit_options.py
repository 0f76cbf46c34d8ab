"""What `fit` checks, weighs and prints, and the libraries that it works with."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone

from disco import DiscoModel
from disco.errors import ConfigError, DataError


@pytest.fixture
def frame(users, random):
    return users(2_000).assign(y=lambda rows: rows["t"] + random.normal(size=len(rows)))


def test_a_leak_is_refused_until_it_is_allowed(fit, frame):
    frame["x_refund"] = 0.1 * frame["y"]
    for allow in ([], ["leak:x1"]):
        with pytest.raises(DataError, match=r"'x_refund' copies the outcome 'y'.*allow=\['leak:x_refund'\]"):
            fit(frame, allow=allow)
    assert fit(frame, max_steps=1, allow=["leak:x_refund", "balance"]).features == ("x1", "x2", "x_refund")
    with pytest.raises(ConfigError, match="`allow` must list"):
        fit(frame, allow=["x_refund"])


def test_a_change_of_units_is_refused(fit, frame):
    frame = frame.assign(
        day=frame.index // 100, x1=np.exp(frame["x1"]) * np.where(frame.index < 1_000, 1, 100)
    )
    with pytest.raises(DataError, match=r"'x1' changes its units.*drift:x1"):
        fit(frame, time="day")


def test_a_feature_that_predicts_the_arm_warns_unless_targeting_is_declared(fit, frame):
    frame["x_opened"] = frame["t"] * (frame["x1"] > 0)
    with pytest.warns(UserWarning, match="'x_opened' predicts the arm"):
        fit(frame, max_steps=1)
    with warnings.catch_warnings(action="error"):
        fit(frame, max_steps=1, random=False)


def test_weights_undo_a_sample_that_dropped_most_zeros(fit, users, random):
    frame = users(40_000)
    frame["y"] = (random.random(len(frame)) < 0.05 + 0.05 * frame["t"]).astype(int)
    kept = frame[(frame["y"] == 1) | (random.random(len(frame)) < 0.1)]
    model = fit(kept, max_steps=60, sample_weight=np.where(kept["y"], 1, 10))
    assert model.intervene(kept).mean().tolist() == pytest.approx([0.05, 0.1], abs=0.01)


def test_only_the_ratios_of_weights_matter_and_zero_leaves_a_row_out(fit, frame):
    weighted = fit(frame.assign(w=7.0 * (frame.index < 1_500)), max_steps=5, sample_weight="w")
    assert weighted.intervene(frame).equals(fit(frame[:1_500], max_steps=5).intervene(frame))


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        ([1, 2], "2,000 numbers"),
        ([-1] + [1] * 1_999, "negative"),
        (np.zeros(2_000), "0 in every row"),
        (pd.Series(1.0, range(1_999, -1, -1)), "different indexes"),
    ],
)
def test_wrong_weights_are_refused(fit, frame, weight, message):
    with pytest.raises(ValueError, match=message):
        fit(frame, sample_weight=weight)


def test_only_a_long_fit_shows_progress(fit, frame, capsys, monkeypatch):
    for seconds, progress, shown in [(np.inf, True, False), (0, False, False), (0, True, True)]:
        monkeypatch.setattr("disco.model.progress_lines.SECONDS_APART", seconds)
        fit(frame[:200], max_steps=1, progress=progress)
        assert ("in phase trends" in capsys.readouterr().err) == shown


@pytest.mark.parametrize(("convert", "series"), [(pl.from_pandas, pl.Series), (pa.table, pa.ChunkedArray)])
def test_other_frames_give_the_same_answers_in_kind(retention, convert, series):
    world, model = retention
    users = world.frame.head(50)
    theirs = convert(users)
    for ask in (
        model.uplift,
        model.counterfactual,
        model.comparable,
        lambda rows: model.uplift_interval(rows).low,
        lambda rows: model.explain(rows, "large"),
        lambda rows: model.causation(rows, "large"),
        lambda rows: model.abduct(rows).mean,
    ):
        answer = ask(theirs)
        assert type(answer) is type(theirs)
        pd.testing.assert_frame_equal(answer.to_pandas(), ask(users))
    assert isinstance(model.predict(theirs), series)
    assert model.subpopulation(theirs).to_pandas().iloc[0].equals(model.subpopulation(users))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_other_frames_give_the_same_fit(frame, convert):
    frame = frame.assign(
        city=pd.Categorical(["a", "b", None, "c"] * 500), day=pd.Timestamp("2026-01-01").date()
    )
    ours, theirs = (
        DiscoModel(max_steps=5).fit(each, ["x1", "city"], "t", 0, "y", time="day")
        for each in (frame, convert(frame))
    )
    assert theirs.intervene(frame).equals(ours.intervene(frame))
    assert list(theirs.uplift(convert(frame)).to_pandas()) == ["1"]


@pytest.mark.parametrize(
    ("other", "message"),
    [(np.zeros((3, 2)), "not numpy.ndarray"), ({"x": [1]}, "not dict"), (pl.LazyFrame(), "Collect it first")],
)
def test_anything_else_is_refused(retention, other, message):
    for ask in (retention[1].uplift, lambda rows: DiscoModel().fit(rows, ["x"], "t", 0, "y")):
        with pytest.raises(DataError, match=f"pandas or polars DataFrame or an Arrow table.*{message}"):
            ask(other)


def test_a_clone_has_the_settings_and_not_the_fit(retention):
    copy = clone(retention[1]).set_params(seed=1_000, device="cpu")
    assert clone(copy).get_params() == {
        "seed": 1_000,
        "loss": "likelihood",
        "max_steps": 150,
        "device": "cpu",
    }
    with pytest.raises(ConfigError, match="not fitted"):
        copy.uplift(retention[0].frame)
