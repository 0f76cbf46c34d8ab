import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from disco import metrics
from disco.errors import DataError


def trial(seed=0, rows=4_000, shift=0.0):
    rng = np.random.default_rng(seed)
    score, treated = rng.random(rows), rng.random(rows) < 0.5
    return score, treated, (score + shift) * treated + rng.normal(size=rows)


def figures(estimate):
    return estimate.value, estimate.low, estimate.high


def test_a_constant_score_gains_nothing_over_random_in_any_order():
    _, treated, outcome = trial()
    for order in (np.arange(4_000), np.argsort(outcome), np.argsort(-outcome * treated)):
        rows = np.ones(4_000), treated[order], outcome[order]
        assert figures(metrics.auuc(*rows)) == (0, 0, 0)
        assert metrics.normalised_auuc(*rows) == pytest.approx(0.5)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(seed=st.integers(0, 10**6), levels=st.integers(1, 30), shift=st.floats(-1e3, 1e3))
def test_only_the_ranking_matters_not_row_order_nor_the_outcomes_origin(seed, levels, shift):
    score, treated, outcome = trial(seed, 300, shift=1)
    score, order = (score * levels).astype(int), np.random.default_rng(seed).permutation(300)
    moved = np.exp(score[order]), treated[order], outcome[order] + shift
    assert figures(metrics.auuc(*moved)) == pytest.approx(figures(metrics.auuc(score, treated, outcome)))
    assert metrics.normalised_auuc(*moved) == pytest.approx(metrics.normalised_auuc(score, treated, outcome))


def test_a_perfect_ranking_has_the_area_that_calculus_gives():
    score, treated, outcome = trial(rows=200_000)
    assert metrics.auuc(score, treated, outcome).value == pytest.approx(1 / 12, abs=0.004)
    assert metrics.normalised_auuc(score, treated, outcome) == pytest.approx(2 / 3, abs=0.01)
    curve = metrics.uplift_curve(score, treated, outcome)
    assert np.interp([0.5, 1], curve["share"], curve["gain"]) == pytest.approx([0.375, 0.5], abs=0.01)


@pytest.mark.parametrize("overall", [0, -0.5])
def test_without_a_positive_effect_the_area_is_finite_and_the_normalised_figure_undefined(overall):
    score, treated, outcome = trial()
    outcome = outcome + treated * (overall - metrics.average_effect(treated, outcome).value)
    assert metrics.auuc(score, treated, outcome).low > 0
    assert math.isnan(metrics.normalised_auuc(score, treated, outcome))


@pytest.mark.parametrize("metric", [metrics.auuc, metrics.normalised_auuc, metrics.uplift_curve])
@pytest.mark.parametrize("column", ["score", "outcome"])
def test_gaps_are_refused_and_counted(metric, column):
    given = dict(zip(("score", "treated", "outcome"), trial(), strict=True))
    given[column][[3, 5, 8]] = np.nan
    with pytest.raises(DataError, match=f"`{column}` .* 3 of 4,000 rows"):
        metric(**given)


def test_a_column_vector_is_flattened_and_other_shapes_are_refused():
    score, treated, outcome = trial()
    assert metrics.auuc(score, treated, outcome[:, None]) == metrics.auuc(score, treated, outcome)
    with pytest.raises(DataError, match="one column"):
        metrics.auuc(score, treated, outcome.reshape(-1, 2))
    with pytest.raises(DataError, match="3,999 rows"):
        metrics.auuc(score[1:], treated, outcome)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"treated": [0, 1, 2, 1]}, "neither 0 nor 1 in 1 of 4"),
        ({"treated": [1, 1, 1, 1]}, "Both arms"),
        ({"treated": ["a", "b", "a", "b"]}, "not a number"),
        ({"propensity": [0.5, 0, 0.5, 1.5]}, "`propensity` .* 2 of 4"),
        ({"user_id": ["a", None, "b", "c"]}, "`user_id` is missing in 1 of 4"),
    ],
)
def test_other_bad_input_is_refused_by_name(change, message):
    with pytest.raises(DataError, match=message):
        metrics.auuc(**{"score": [1, 2, 3, 4], "treated": [0, 1, 0, 1], "outcome": [0, 1, 1, 0]} | change)


def test_propensities_undo_unequal_treatment_of_segments():
    cells = [
        (1, 1, 0.32, 9_000, 0.9),
        (1, 0, 0.30, 1_000, 0.1),
        (0, 1, 0.12, 1_000, 0.1),
        (0, 0, 0.1, 9_000, 0.9),
    ]
    segment, treated, outcome, propensity = np.repeat(
        np.delete(cells, 3, axis=1), [cell[3] for cell in cells], axis=0
    ).T
    assert metrics.average_effect(treated, outcome).value == pytest.approx(0.18)
    assert metrics.average_effect(treated, outcome, propensity).value == pytest.approx(0.02)
    assert metrics.auuc(segment, treated, outcome, propensity).value == pytest.approx(0, abs=1e-12)


def test_a_tiny_propensity_is_used_as_logged():
    effect = metrics.average_effect([1, 1, 0, 0], [1, 0, 0, 0], [0.005, 0.5, 0.5, 0.995])
    assert effect.value == pytest.approx(200 / 202)


def test_repeating_each_users_row_does_not_narrow_the_interval():
    once = trial()
    repeated = [np.repeat(column, 5) for column in once]
    ids = pd.Series(np.repeat(np.arange(4_000), 5)).astype(str)
    assert figures(metrics.auuc(*repeated, user_id=ids)) == pytest.approx(figures(metrics.auuc(*once)))
    assert metrics.auuc(*repeated).error < metrics.auuc(*once).error / 2


def test_the_normalised_figure_agrees_with_causalml():
    peer = pytest.importorskip("causalml.metrics", reason="Install the `bench` extra.")
    score, treated, outcome = trial(rows=100_000)
    theirs = peer.auuc_score(pd.DataFrame({"model": score, "w": treated.astype(int), "y": outcome}))["model"]
    assert metrics.normalised_auuc(score, treated, outcome) == pytest.approx(theirs, abs=1e-4)


@pytest.mark.parametrize(("repeats", "unequal", "noise"), [(1, False, 1), (4, True, 1), (1, False, 0.05)])
def test_intervals_cover_the_truth_95_times_in_100(repeats, unequal, noise):
    rng, covered = np.random.default_rng(1), []
    for _ in range(1_500):
        score = rng.random(500)
        chance = 0.2 + 0.6 * score if unequal else np.full(500, 0.5)
        treated = rng.random(500) < chance
        user = np.arange(500).repeat(repeats)
        outcome = (score * treated + noise * rng.normal(size=500))[user] + noise * rng.normal(size=len(user))
        rows = treated[user], outcome, np.where(treated, chance, 1 - chance)[user], user
        area, effect = metrics.auuc(score[user], *rows), metrics.average_effect(*rows)
        covered.append((area.low < 1 / 12 < area.high, effect.low < 0.5 < effect.high))
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.02)


def test_the_manuals_example_runs():
    manual = (Path(__file__).parents[3] / "docs" / "python.md").read_text(encoding="utf-8")
    names = {}
    exec(manual.split("## Metrics")[1].split("```python")[1].split("```")[0], names)
    assert names["area"].low < 1 / 12 < names["area"].high


@pytest.mark.parametrize(("effect", "kind"), [(0.1, np.float64), (0, np.float64), (0.1, np.float32)])
def test_a_score_that_is_constant_but_for_rounding_ranks_nobody(effect, kind):
    baseline, treated, outcome = trial()
    score = (baseline.astype(kind) + kind(0.3) + kind(effect)) - kind(0.3) - baseline.astype(kind)
    assert len(np.unique(score)) > 1
    assert figures(metrics.auuc(score, treated, outcome)) == (0, 0, 0)
    assert len(metrics.uplift_curve(score, treated, outcome)) == 2


def test_series_in_different_orders_are_not_paired_by_position():
    score, treated, outcome = map(pd.Series, trial())
    with pytest.raises(DataError, match="`score` and `treated` have different indexes"):
        metrics.auuc(score.sort_values(), treated, outcome)
    with pytest.raises(DataError, match="`treated` and `outcome` have different indexes"):
        metrics.average_effect(treated, outcome.sort_values())
