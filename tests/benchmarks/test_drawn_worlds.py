from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.drawn.outcomes import OUTCOMES
from benchmarks.drawn.world import ASSIGNMENTS, EFFECTS, Recipe, World, draw_recipe

RECIPE = Recipe(40_000, 6, 0.4, (200,), "smooth", 0.4, 3, "binary", "even")


def z(values, expected):
    return abs(np.mean(values) - expected) / (np.std(values) / np.sqrt(len(values)))


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_outcomes_average_to_the_stated_truth_among_high_and_low_responders(outcome):
    drawn = World(replace(RECIPE, outcome=outcome), 0).training()
    for arm, truth in drawn.expected.items():
        for half in (truth > truth.median(), truth <= truth.median()):
            assert z((drawn.frame["outcome"] - truth)[half & (drawn.frame["arm"] == arm)], 0) < 5


@pytest.mark.parametrize("effect", EFFECTS)
def test_only_the_forms_that_vary_give_users_different_effects(effect):
    uplift = World(replace(RECIPE, effect=effect, rows=2_000), 1).training().uplift["offer 1"]
    assert (uplift.std() > 1e-9) == (effect not in ("none", "constant"))
    assert (uplift.abs().max() == 0) == (effect == "none")


def test_a_policy_logs_its_true_propensities():
    frame = World(replace(RECIPE, assignment="policy"), 2).training().frame
    assert frame["propensity"].min() < 0.1 < 0.8 < frame["propensity"].max()
    for arm in frame["arm"].unique():
        assert z((frame["arm"] == arm) / frame["propensity"], 1) < 5


def test_targeting_picks_users_who_differ_anyway_and_logs_no_propensity():
    drawn = World(replace(RECIPE, assignment="targeted"), 3).training()
    baseline = drawn.expected["control"]
    assert z(baseline[drawn.frame["arm"] == "control"], baseline.mean()) > 10
    assert "propensity" not in drawn.frame


def test_recipes_span_every_kind_and_size():
    recipes = pd.DataFrame(map(draw_recipe, range(1_000)))
    assert set(recipes["effect"]) == set(EFFECTS)
    assert set(recipes["outcome"]) == set(OUTCOMES)
    assert set(recipes["assignment"]) == set(ASSIGNMENTS)
    assert 2_000 <= recipes["rows"].min() < 250_000 < recipes["rows"].max() <= 300_000
    assert 2 == recipes["arms"].min() < 25 < recipes["arms"].max() <= 50


@pytest.mark.parametrize("seed", range(8))
def test_a_seed_gives_the_same_finite_world_every_time(seed):
    recipe = replace(draw_recipe(seed), rows=500, numbers=5)
    first, second = World(recipe, seed).training(), World(recipe, seed).training()
    pd.testing.assert_frame_equal(first.frame, second.frame)
    assert np.isfinite(first.expected).all(axis=None)
