"""`disco.evaluate` against known effects. `tests/pipelines` holds it to a night's own figures."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import disco
from disco import DiscoModel, metrics
from disco.errors import ConfigError
from disco.simulate import worlds

ROLES = {"treatment": "arm", "control": "none", "outcome": "outcome"}


@pytest.fixture(scope="module")
def world():
    return worlds.retention(30_000, seed=1)


@pytest.fixture(scope="module")
def model():
    training = worlds.retention(6_000, seed=0)
    return DiscoModel(max_steps=40).fit(training.frame, **training.roles)


def near(table, truth):
    return ((table["value"] - truth).abs() < table["high"] - table["low"]).all()


def test_effects_and_segments_are_measured_rightly(model, world):
    found = disco.evaluate(model, world.frame, by="city")
    assert near(found.effects, world.uplift.mean()[found.effects.index])
    by_city = world.uplift.groupby(world.frame["city"]).mean().unstack()
    assert len(found.segments) == len(by_city) == 4 * worlds.CITIES
    assert near(found.segments, by_city[found.segments.index])
    assert found.deciles.loc["large", "share"].sum() == pytest.approx(1)


def test_any_number_is_cut_into_quartiles_and_its_gaps(model, world):
    frame = world.frame.assign(stars=world.frame["rating"])
    shares = disco.evaluate(model, frame, by="stars").segments.loc["large", "share"]
    assert shares.tolist() == pytest.approx([0.175] * 4 + [0.3], abs=0.015)


def test_another_tools_scores_are_measured_as_in_memory_metrics_do(world):
    found = disco.evaluate(world.uplift[["large"]], world.frame, **ROLES).effects
    pair = world.frame[world.frame["arm"].isin(["none", "large"])]
    area = metrics.auuc(world.uplift["large"][pair.index], pair["arm"] == "large", pair["outcome"])
    assert list(found.index) == ["large"]
    assert found.loc["large", "auuc"] == pytest.approx(area.value, abs=area.error)
    assert disco.evaluate(-world.uplift, world.frame, **ROLES).effects.loc["large", "high_auuc"] < 0


def test_costs_put_the_policy_in_money(world):
    cost = dict.fromkeys(world.uplift, 3)
    free, priced = (
        disco.evaluate(world.uplift, world.frame, cost=each, **ROLES).policy for each in (None, cost)
    )
    assert free["low_advantage"].max() > 0
    assert np.allclose(priced.index, 3 * free.index)
    assert np.allclose(priced["value"], free["value"], atol=1e-3)


def test_a_cost_for_each_user_ranks_by_gain_for_cost(world):
    scores = world.uplift[["large"]].clip(lower=0.01)
    policy = disco.evaluate(scores, world.frame, cost=10 * scores, **ROLES).policy
    assert np.allclose(policy["predicted"], policy.index / 10, rtol=0.05)


def test_where_lower_is_better_effects_keep_their_sign_and_gains_turn(world):
    churn = world.frame.assign(outcome=1 - world.frame["outcome"])
    lower = disco.evaluate(-world.uplift, churn, better="lower", **ROLES)
    higher = disco.evaluate(world.uplift, world.frame, **ROLES)
    assert np.allclose(
        lower.effects[["value", "auuc"]], higher.effects[["value", "auuc"]] * [-1, 1], atol=2e-3
    )
    assert np.allclose(lower.policy["value"], higher.policy["value"], atol=5e-3)


def test_a_saved_model_remembers_its_propensity_column(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=12_000)
    chance = np.where(x > 0, 0.8, 0.2)
    t = (random.random(len(x)) < chance).astype(int)
    y = 3 * (x > 0) + t + random.normal(size=len(x))
    frame = pd.DataFrame({"x": x, "t": t, "y": y, "p": np.where(t, chance, 1 - chance)})
    DiscoModel(max_steps=5).fit(frame[:2_000], ["x"], "t", 0, "y", propensity="p").save(tmp_path)
    effects = disco.evaluate(DiscoModel.load(tmp_path), frame[2_000:]).effects
    assert effects.loc[1, "value"] == pytest.approx(1, abs=0.15)

    stored = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(stored | {"design": None}))  # as the pipeline saves it
    with pytest.warns(UserWarning, match="does not record"):
        disco.evaluate(DiscoModel.load(tmp_path), frame)


def test_a_ramp_up_in_the_frame_invents_no_effect():
    random = np.random.default_rng(0)
    day = random.integers(10, size=20_000)
    arm = np.where(random.random(len(day)) < np.where(day < 5, 0.1, 0.7), "coupon", "none")
    frame = pd.DataFrame({"arm": arm, "day": day, "outcome": (day >= 5) + random.normal(size=len(day))})
    scores = pd.DataFrame({"coupon": random.normal(size=len(day))})
    assert abs(disco.evaluate(scores, frame, time="day", **ROLES).effects.loc["coupon", "value"]) < 0.1


def test_polars_is_answered_in_kind_and_a_notebook_gets_charts(model, world):
    frame = world.frame[:5_000].assign(tag="<b>")
    found = disco.evaluate(model, pl.from_pandas(frame), by="tag")
    expected = disco.evaluate(model, frame).effects.reset_index()
    pd.testing.assert_frame_equal(found.effects.to_pandas(), expected)
    page = found._repr_html_()
    assert page.count("<img") == 3 * 4 + 1
    assert "&lt;b&gt;" in page


@pytest.mark.parametrize(
    ("change", "roles", "message"),
    [
        (lambda scores: scores, {}, "name the frame's treatment and control and outcome"),
        (lambda scores: scores[:5], ROLES, "has 5 rows"),
        (lambda scores: scores[::-1], ROLES, "different indexes"),
        (lambda scores: scores.add_prefix("tau_"), ROLES, "Name each by its offer"),
        (lambda scores: scores.mask(scores > 0.2), ROLES, "missing or infinite"),
        (lambda scores: scores.to_numpy(), ROLES, "not numpy.ndarray"),
        (lambda scores: scores, ROLES | {"random": False}, "cannot adjust for targeting"),
        (lambda scores: scores, ROLES | {"costs": {}}, "no argument 'costs'"),
        (lambda scores: scores, ROLES | {"cost": {"large": 1}}, "no cost for"),
        (lambda scores: scores, ROLES | {"by": "outcome"}, "known before the offer"),
        (lambda scores: scores, ROLES | {"by": "town"}, "lacks the column 'town'"),
    ],
)
def test_wrong_scores_are_refused(world, change, roles, message):
    with pytest.raises(ValueError, match=message):
        disco.evaluate(change(world.uplift[:1_000]), world.frame[:1_000], **roles)


def test_segments_need_by(model, world):
    with pytest.raises(ConfigError, match="`by`"):
        _ = disco.evaluate(model, world.frame[:1_000]).segments


def test_a_frame_without_most_of_its_zeros_is_measured_by_its_weights(world):
    frame = world.frame.assign(weight=np.where(world.frame["outcome"] == 0, 5, 1))
    kept = frame[(frame["outcome"] == 1) | (np.arange(len(frame)) % 5 == 0)]
    weighted = DiscoModel(max_steps=10).fit(kept[:2_000], **world.roles, sample_weight="weight")
    found = disco.evaluate(weighted, kept[2_000:])
    assert near(found.effects, world.uplift.mean())
    assert found.assessment.levels["none"].measured.value == pytest.approx(
        world.expected["none"].mean(), abs=0.03
    )
    assert weighted.counterfactual(kept[[]])["none"].mean() == pytest.approx(
        world.expected["none"].mean(), abs=0.08
    )
    with pytest.raises(ConfigError, match="fitted with weights"):
        disco.evaluate(weighted, world.frame)
