"""Odd input gets sensible scores, and wrong input a refusal that names the cause."""

import json
from decimal import Decimal
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from disco import DiscoModel, limits
from disco.errors import ConfigError, DataError
from disco.model.api import Reduction
from disco.model.outcomes import choose_family


def test_an_arm_that_was_never_trained_on_is_named(retention):
    world, model = retention
    for method in (model.predict, model.counterfactual):
        with pytest.raises(DataError, match="never trained on 'giant'"):
            method(world.frame.head().assign(arm="giant"))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(spend=st.floats() | st.none(), idle=st.integers(-(10**9), 10**9), city=st.text() | st.none())
def test_any_feature_values_give_probabilities(retention, spend, idle, city):
    world, model = retention
    row = world.frame.head(1).assign(spend=spend, days_idle=idle, city=city)
    for answers in (model.intervene(row), model.counterfactual(row)):
        assert ((answers > 0) & (answers < 1)).all(axis=None)


def test_a_huge_value_scores_as_the_largest_seen(revenue):
    world, model = revenue
    largest, rows = world.frame["spend"].max(), world.frame.head(50)
    assert np.allclose(
        model.uplift(rows.assign(spend=1000 * largest)), model.uplift(rows.assign(spend=largest))
    )


@pytest.mark.parametrize("order", [1e4, 1e9])
def test_a_huge_order_is_finite_evidence(revenue, order):
    world, model = revenue
    rows = world.frame.head(2_000).assign(outcome=order)
    for reduction in get_args(Reduction):
        assert np.isfinite(model.counterfactual(rows, reduction)).all(axis=None), reduction
    assert (model.counterfactual(rows) > model.intervene(rows)).all(axis=None)


def test_a_doubled_column_is_named(revenue):
    world, model = revenue
    with pytest.raises(DataError, match="more than one column named 'spend'"):
        model.uplift(pd.concat([world.frame, world.frame["spend"]], axis=1))


def test_constant_empty_and_wild_features_do_no_harm(fit, users, random):
    frame = users(3_000).assign(x3=7, x4=np.nan, x5="same", x6=[f"id {n}" for n in range(3_000)])
    truth = frame["x1"].copy()
    frame["y"] = frame["t"] * truth + 0.5 * random.normal(size=len(frame))
    frame["x1"] += 1e12
    frame.loc[:1, "x1"] = [1e18, np.inf]
    assert (fit(frame, max_steps=150).uplift(frame)[1] - truth).abs().mean() < 0.15


def test_uplift_ignores_the_treatment_and_outcome_and_keeps_the_index(retention):
    world, model = retention
    frame = world.frame.head(200).set_axis(range(900, 700, -1))
    shuffled = frame.assign(**frame[["arm", "outcome"]].sample(frac=1, random_state=0).set_axis(frame.index))
    assert model.uplift(frame).equals(model.uplift(shuffled[shuffled.columns[::-1]]))
    for method in (model.uplift, model.predict, model.intervene, model.counterfactual):
        assert method(frame).index.equals(frame.index)
        assert len(method(frame.head(0))) == 0


def test_layer_1_is_layer_2_at_the_arm_received(retention):
    world, model = retention
    frame = world.frame.query("arm == 'large'")
    assert np.allclose(model.predict(frame), model.intervene(frame)["large"], atol=1e-6)


def test_scores_survive_saving_batching_and_other_column_types(retention, tmp_path):
    world, model = retention
    frame = world.frame.head(5_000)
    model.save(tmp_path)
    loaded = DiscoModel.load(tmp_path)
    assert loaded.counterfactual(frame).equals(model.counterfactual(frame))
    assert loaded.uplift(frame).equals(loaded.uplift(frame))
    in_parts = pd.concat([loaded.uplift(frame[start:stop]) for start, stop in [(0, 1), (1, 70), (70, 5_000)]])
    assert np.allclose(in_parts, model.uplift(frame), atol=1e-6)
    for same in (
        pa.table(frame),
        frame.convert_dtypes(),
        frame.astype({"city": "category", "rating": object}),
    ):
        assert np.allclose(loaded.outcomes(same), model.outcomes(frame), atol=1e-6)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "weights.safetensors"]


def test_a_newer_or_broken_saved_model_is_refused(retention, tmp_path):
    retention[1].save(tmp_path)
    (tmp_path / "weights.safetensors").write_bytes(b"cut short")
    with pytest.raises(DataError, match="whole saved model"):
        DiscoModel.load(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(DataError, match="format 99"):
        DiscoModel.load(tmp_path)


def test_a_seed_fixes_the_fit_and_leaves_torchs_own_alone(fit, users):
    frame = users(500).assign(y=lambda rows: rows["x1"] * rows["t"])
    before = torch.get_rng_state()
    first, second = (fit(frame, max_steps=30).uplift(frame) for _ in range(2))
    assert first.equals(second)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("change", "roles", "error", "message"),
    [
        ({}, {"features": ["x1", "y"]}, ConfigError, "'y' is the outcome"),
        ({}, {"features": ["x1", "t"]}, ConfigError, "'t' is the treatment"),
        ({}, {"features": ["x1", "age"]}, DataError, "lacks the column 'age'"),
        ({}, {"control": "none"}, DataError, "never holds the control, 'none'"),
        ({"y": [np.nan] * 3 + [1.0] * 297}, {}, DataError, "'y' is missing in 3 rows"),
        ({"y": "high"}, {}, DataError, "'y' must hold numbers"),
        ({"y": lambda rows: rows["y"] + 1e8}, {}, DataError, "Subtract a constant"),
        ({"y": 0}, {}, DataError, "'y' is 0 in all 300"),
        ({"t": 0}, {}, DataError, "only the control"),
        ({"t": [1] * 2 + [0] * 298}, {}, DataError, "needs 20 training rows, but '1' has 2"),
        ({"t": range(300)}, {}, DataError, f"limit is {limits.MAX_ARMS} arms"),
        ({"p": 0.0}, {"propensity": "p"}, DataError, "'p' is not a probability"),
        ({"x1": pd.Timestamp("2026-01-01")}, {}, DataError, "'x1' must hold numbers"),
        ({"day": "01/02/2026"}, {"time": "day"}, DataError, "'day' is not a number or a date"),
    ],
)
def test_wrong_input_is_refused(fit, users, change, roles, error, message):
    frame = users(300).assign(y=lambda rows: rows["x2"] + rows["t"]).assign(**change)
    with pytest.raises(error, match=message):
        fit(frame, **roles)


@pytest.mark.parametrize(
    "spell",
    [
        lambda x: x.map(lambda value: Decimal(f"{value:.4f}")).mask(x.index == 0).fillna(0),
        lambda x: x.astype(object).mask(x.index == 0, "0.5"),
        lambda x: x.astype(str),
    ],
    ids=["decimals and a zero", "one number as text", "all as text"],
)
def test_numbers_of_mixed_types_are_not_taken_for_labels(fit, users, spell):
    frame = users(1_500).assign(y=lambda rows: rows["x1"] * rows["t"])
    spelled = frame.assign(x1=spell(frame["x1"]))
    assert (fit(spelled, max_steps=100).uplift(spelled)[1] - frame["x1"]).abs().mean() < 0.1


@pytest.mark.parametrize(
    ("spell", "cell"),
    [
        (lambda x: x.astype(object).mask(x.index == 7, "?"), r"'\?'"),
        (lambda x: (100 * x).round().astype(int).astype(str).mask(x.index % 9 < 5, "-"), "'-'"),
        (lambda x: x.abs().map("USD {:.2f}".format), "'USD "),
    ],
)
def test_a_cell_that_spoils_a_column_of_numbers_is_named(fit, users, spell, cell):
    frame = users(300).assign(y=lambda rows: rows["x2"] + rows["t"], x1=lambda rows: spell(rows["x1"]))
    with pytest.raises(DataError, match=f"'x1' holds mostly numbers, but also {cell}"):
        fit(frame)
    assert fit(frame, max_steps=1, categorical=["x1"]).profile.features[0].kind == "categorical"


def test_a_saved_model_is_not_reinterpreted_by_new_rules(revenue, tmp_path, monkeypatch):
    world, model = revenue
    model.save(tmp_path)
    monkeypatch.setattr("disco.model.outcomes.revenue.MIN_ZEROS", 1)
    monkeypatch.setattr("disco.model.inputs.Transform.of", None)
    assert choose_family(model.profile.outcome).kind == "continuous"
    assert DiscoModel.load(tmp_path).counterfactual(world.frame).equals(model.counterfactual(world.frame))


def test_limits_that_are_infinite_survive_saving(fit, users, tmp_path):
    frame = users(5_000).assign(y=lambda rows: 5.0 + (rows.index < 2))
    fit(frame, max_steps=1).save(tmp_path)
    assert DiscoModel.load(tmp_path).predictor.family.limits == (-np.inf, np.inf)


def test_float32_features_with_gaps_score_as_float64_ones_do(retention):
    world, model = retention
    narrow = world.frame.astype({"rating": "float32", "spend": "float32"})
    assert np.allclose(model.uplift(narrow), model.uplift(world.frame), atol=1e-4)
