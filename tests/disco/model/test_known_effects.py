"""Small experiments whose right answer is plain."""

import numpy as np
import pandas as pd
import pytest

from disco import DiscoModel
from disco.errors import DataError
from disco.simulate import paper, worlds


def test_control_spends_10_and_treated_20(fit, users):
    frame = users(1_000).assign(y=lambda rows: 10 + 10 * rows["t"])
    assert fit(frame).uplift(frame)[1].to_numpy() == pytest.approx(10, abs=0.01)


def test_rates_of_5_and_10_percent(fit, users, random):
    frame = users(40_000)
    frame["y"] = random.random(len(frame)) < 0.05 + 0.05 * frame["t"]
    assert fit(frame, max_steps=100).uplift(frame)[1].to_numpy() == pytest.approx(0.05, abs=0.008)


def test_no_effect_when_90_percent_are_treated(fit, users, random):
    frame = users(20_000, treated=0.9)
    frame["y"] = 5 + frame["x1"] + random.normal(size=len(frame))
    assert fit(frame, max_steps=100).uplift(frame)[1].abs().max() < 0.07


def test_logged_propensities_undo_a_segment_that_no_feature_shows(fit, users, random):
    frame, keen = users(40_000), random.random(40_000) < 0.5
    chance = np.where(keen, 0.9, 0.1)
    frame["t"] = (random.random(len(frame)) < chance).astype(int)
    frame["p"] = np.where(frame["t"], chance, 1 - chance)
    frame["y"] = random.random(len(frame)) < 0.1 + 0.2 * keen + 0.02 * frame["t"]
    assert fit(frame, max_steps=100).uplift(frame)[1].mean() > 0.15
    assert fit(frame, max_steps=100, propensity="p").uplift(frame)[1].mean() == pytest.approx(0.02, abs=0.015)


def test_rows_chosen_for_certain_do_not_bias_the_effect(fit, users, random):
    explored = users(4_000).assign(p=0.5, y=lambda rows: rows["t"] + random.normal(size=4_000))
    favourites = users(4_000).assign(t=1, p=1.0, y=10.0)
    model = fit(pd.concat([explored, favourites]), max_steps=100, propensity="p")
    assert model.uplift(explored)[1].mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("arms", [[0, 5, 10], ["No", "Yes"], ["None", "NA"], [False, True], [0.0, 2.5]])
def test_results_are_named_by_arm(fit, users, random, arms, tmp_path):
    frame, position = users(600), random.integers(len(arms), size=600)
    frame = frame.assign(t=np.array(arms)[position], y=3.0 * position + random.normal(size=600))
    fit(frame, arms[0], max_steps=60).save(tmp_path)
    model = DiscoModel.load(tmp_path)
    assert list(model.intervene(frame)) == list(model.counterfactual(frame)) == arms
    assert model.uplift(frame).mean().to_dict() == pytest.approx(
        {arm: 3.0 * place for place, arm in enumerate(arms) if place}, abs=0.4
    )


def test_a_constant_effect_gets_no_segments():
    world = worlds.constant_effect(10_000, seed=11)
    model = DiscoModel(max_steps=150).fit(world.frame, **world.roles)
    assert not model.findings.effect_varies
    assert model.uplift(world.frame).nunique().tolist() == [1, 1]
    assert model.uplift(world.frame).iloc[0].to_dict() == pytest.approx({"small": 0.3, "large": 0.6}, abs=0.1)


def test_the_papers_world_is_learned_from_three_of_its_features():
    world, fresh = paper.figure_3(10_000, seed=11), paper.figure_3(5_000, seed=12)
    model = DiscoModel().fit(world.frame, **world.roles)
    assert model.findings.effect_varies
    assert {"x1", "x2", "x3"} <= set(model.used_features)
    assert len(model.used_features) < 25
    assert np.sqrt(((model.uplift(fresh.frame) - fresh.uplift) ** 2).mean(axis=None)) < 0.33


def test_thresholds_categories_and_gaps_shape_the_uplift(retention):
    world, model = retention
    assert model.uplift(world.frame).corrwith(world.uplift)[["large", "delivery"]].min() > 0.6


def test_revenue_means_are_calibrated(revenue):
    world, model = revenue
    observed = world.frame.groupby("arm")["outcome"].mean()
    assert model.findings.outcome_kind == "revenue"
    assert model.intervene(world.frame).mean().to_dict() == pytest.approx(observed.to_dict(), rel=0.08)


def test_one_huge_order_overturns_neither_the_means_nor_the_ranking(fit, users, random):
    frame = users(50_000)
    chance = 0.01 + 0.04 * frame["t"] * (frame["x1"] > 0)
    frame["y"] = (random.random(len(frame)) < chance) * random.lognormal(3.5, 0.8, len(frame))
    frame.loc[frame.query("t == 1 and x1 < -1").index[0], "y"] = 1e6
    model = fit(frame, max_steps=150)
    uplift, basket = model.uplift(frame)[1], np.exp(3.5 + 0.32)
    assert model.intervene(frame).mean().tolist() == pytest.approx([0.01 * basket, 0.03 * basket], rel=0.2)
    assert uplift[frame["x1"] > 0.5].quantile(0.05) > uplift[frame["x1"] < -0.5].quantile(0.95)


def test_a_small_segment_is_kept_when_the_outcome_is_rare(fit, users, random):
    frame = users(200_000).assign(x3=random.random(200_000) < 0.01)
    frame["y"] = random.random(len(frame)) < 0.001 + 0.04 * frame["t"] * frame["x3"]
    uplift = fit(frame).uplift(frame)[1]
    assert uplift[frame["x3"]].mean() == pytest.approx(0.04, abs=0.02)
    assert uplift[~frame["x3"]].abs().mean() < 0.001


def test_one_freak_row_does_not_move_a_continuous_effect(fit, users, random):
    frame = users(5_000)
    frame["y"] = frame["x1"] + frame["t"] + random.normal(size=len(frame))
    frame.loc[0, "y"] = 1e9
    assert fit(frame, max_steps=100).uplift(frame)[1].to_numpy() == pytest.approx(1, abs=0.1)


def test_a_discount_with_a_minimum_spend(fit, users, random):
    def effect(x1, discount, minimum):
        return (1 + 0.5 * x1) * np.sqrt(discount) * (1 - minimum / 100)

    frame = users(15_000)
    offered = random.random(len(frame)) < 0.8
    frame["discount"], frame["minimum"] = offered * random.uniform([[1], [0]], [[10], [50]], (2, len(frame)))
    frame["y"] = (
        frame["x2"]
        + effect(frame["x1"], frame["discount"], frame["minimum"])
        + random.normal(size=len(frame))
    )
    offers = {"easy": (4, 10), "steep": (9, 45)}
    model = fit(frame, (0, 0), treatment=["discount", "minimum"], offers=offers)

    for label, dose in offers.items():
        assert (model.uplift(frame)[label] - effect(frame["x1"], *dose)).abs().mean() < 0.15
    between = frame.assign(discount=6, minimum=25)
    assert (model.predict(between) - frame["x2"] - effect(frame["x1"], 6, 25)).abs().mean() < 0.15
    with pytest.raises(DataError, match="dose of 500 in 'discount' is far outside"):
        model.predict(frame.assign(discount=500))
    with pytest.raises(DataError, match="dose of 90 in 'discount' is far outside"):
        fit(frame, 0, treatment="discount", offers={"huge": 90})


@pytest.mark.parametrize(("loads", "roles"), [(2, {}), (4, {}), (2, {"user_id": "user"})])
def test_a_file_that_was_loaded_again_invents_no_segments(fit, users, random, loads, roles):
    frame = users(1_500).assign(
        **{f"x{n}": random.normal(size=1_500) for n in range(3, 21)}, user=range(1_500)
    )
    frame["y"] = frame["x1"] + 0.3 * frame["t"] + random.normal(size=len(frame))
    uplift = fit(pd.concat([frame] * loads), **roles).uplift(frame)[1]
    assert (uplift - 0.3).abs().mean() < 0.15
