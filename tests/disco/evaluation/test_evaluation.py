import json
import math
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from disco import metrics
from disco.config.decisions import Budget
from disco.data import columns
from disco.data.profile import describe_features
from disco.evaluation.bins import Segments
from disco.evaluation.evaluator import Evaluator
from disco.evaluation.records import Evaluation
from tests.disco.evaluation.world import (
    Formula,
    blurred,
    distorted,
    evaluated,
    experiment,
    no_forecast,
    people,
    truth,
)

BUDGET = Budget(total=1, cost={"small": 2, "large": 5}, paid_on_outcome=("large",))
TRUE_EFFECTS, TRUE_AREAS = (0.08, 0.1), (0.16 / 12, 0.36 / 12)


@pytest.fixture(scope="module")
def large():
    return experiment(1, users=150_000, unequal=True)


def numbers(record) -> list[float]:
    found = []
    json.loads(record.model_dump_json(), parse_float=lambda text: found.append(float(text)))
    return found


def replaced(table, name, values):
    return table.set_column(table.schema.get_field_index(name), name, pa.array(values))


def near(estimate, true):
    return abs(estimate.value - true) < 3.5 * estimate.error


def true_policy_value(model, spend):
    """By search for the price of money, with no hull and no bins."""
    users = people(np.random.default_rng(9), 200_000)
    predicted, true = model.outcomes(users), truth(users)
    costs = np.stack([0 * predicted[:, 0], 0 * predicted[:, 0] + 2, 5 * predicted[:, 2]], axis=1)
    low, high = 0, 1
    for _ in range(25):
        given = np.arange(len(users)), (predicted - (low + high) / 2 * costs).argmax(axis=1)
        low, high = ((low + high) / 2, high) if costs[given].mean() > spend else (low, (low + high) / 2)
    return (true[given] - true[:, 0]).mean()


def test_effects_areas_and_curves_match_the_truth_under_unequal_propensities(large):
    found = evaluated(large).challenger
    for offer, effect, area in zip(found.offers, TRUE_EFFECTS, TRUE_AREAS, strict=True):
        assert near(offer.effect.measured, effect)
        assert near(offer.auuc, area)
        assert len(offer.deciles) == 10
        assert all(near(cell.measured, cell.predicted) for cell in offer.deciles)
    assert near(found.offers[0].qini.at(0.5), 0.06)
    assert near(found.offers[0].qini.per_x().at(0.5), 0.12)


def test_streaming_agrees_with_the_exact_metric():
    table = experiment(2, users=60_000, unequal=True)
    frame = table.to_pandas().query(f"{columns.ARM} != 'large'")
    exact = metrics.auuc(
        frame["need"], frame[columns.ARM] == "small", frame[columns.OUTCOME], frame[columns.PROPENSITY]
    )
    useless_baseline = Formula(lambda rows: truth(rows) + 9 * np.c_[rows["noise"]])
    found = evaluated(table, useless_baseline).challenger
    assert not found.doubly_robust
    assert found.offers[0].auuc.value == pytest.approx(exact.value, abs=exact.error / 10)
    assert found.offers[0].auuc.error == pytest.approx(exact.error, rel=0.25)


def test_a_boastful_model_is_measured_at_what_it_really_gains(large):
    boastful = distorted(lambda uplifts, rows: 0.3 * np.c_[rows["noise"]])
    found = evaluated(large, boastful, budget=BUDGET).challenger
    assert near(found.offers[0].auuc, 0)
    assert near(found.policy.targeted.at(0.5), true_policy_value(boastful, 0.5))
    assert found.policy.advantage.at(0.5).low < 0


def test_the_policy_is_measured_beside_random_targeting_and_the_best_single_offer(large):
    policy = evaluated(large, budget=BUDGET).challenger.policy
    assert policy.targeted.at(0).value == 0
    for spend in (0.2, 0.6, 1.2):
        assert near(policy.targeted.at(spend), true_policy_value(Formula(), spend))
        assert near(policy.random.at(spend), spend * 0.1 / (5 * 0.425))
        assert policy.advantage.at(spend).low > 0
    assert policy.best_offer == "large"
    assert policy.best_offer_spend == pytest.approx(5 * 0.425, rel=0.01)


def test_doubly_robust_scores_are_used_where_they_narrow_the_intervals():
    table = experiment(3, outcome=lambda rng, mean: mean + rng.normal(0, 0.02, len(mean)))
    informed = evaluated(table).challenger
    misled = evaluated(table, Formula(lambda rows: truth(rows) + np.c_[rows["noise"]])).challenger
    assert (informed.doubly_robust, misled.doubly_robust) == (True, False)
    assert informed.offers[0].auuc.error < misled.offers[0].auuc.error / 2


@pytest.mark.parametrize("small", [0.08, 1e-5])
def test_a_constant_uplift_is_one_tie_despite_float32_rounding(small):
    flat = distorted(lambda uplifts, rows: np.array([small, 0.1]))
    found = evaluated(experiment(4), Formula(lambda rows: flat.outcomes(rows).astype(np.float32))).challenger
    for offer in found.offers:
        assert (offer.auuc.low, offer.auuc.high) == pytest.approx((0, 0), abs=1e-12)
        assert offer.normalised_auuc == pytest.approx(0.5)
        assert len(offer.deciles) == 1
    assert not found.drivers
    assert not found.faults


def test_figures_depend_on_neither_row_order_nor_batches_nor_the_other_model():
    table, tied = experiment(5, repeats=2), distorted(lambda uplifts, rows: uplifts.round(1))
    alone = evaluated(table, tied, budget=BUDGET).challenger
    shuffled = table.take(np.random.default_rng(0).permutation(len(table)))
    as_challenger = evaluated(shuffled, tied, blurred(0.1, 3), BUDGET, batches=7).challenger
    as_champion = evaluated(shuffled, blurred(0.1, 3), tied, BUDGET, batches=3).champion
    assert numbers(as_challenger) == pytest.approx(numbers(alone), abs=1e-9)
    assert numbers(as_champion) == pytest.approx(numbers(alone), abs=1e-9)


def test_a_users_repeats_do_not_narrow_the_intervals_even_across_batches():
    table = experiment(6)
    once, repeated = evaluated(table), evaluated(pa.concat_tables([table] * 5), batches=5)
    assert repeated.challenger.offers[0].auuc.error == pytest.approx(once.challenger.offers[0].auuc.error)


def test_a_tiny_propensity_is_used_as_logged():
    table = experiment(7)
    propensity = np.where(np.arange(len(table)) < 30, 0.005, 0.3)
    found = evaluated(replaced(table, columns.PROPENSITY, propensity)).challenger
    control = np.asarray(pc.equal(table[columns.ARM], "none"))
    weighted = np.average(table[columns.OUTCOME].to_numpy()[control], weights=1 / propensity[control])
    assert found.levels["none"].measured.value == pytest.approx(weighted)


def test_a_summary_does_not_grow_with_the_rows(large):
    evaluator = Evaluator(
        Formula(), blurred(0.1, 2), budget=BUDGET, sample=large[:5_000], forecast=no_forecast
    )
    few, many = (len(pickle.dumps(evaluator.summarise(large[:rows]))) for rows in (1_000, 150_000))
    assert many == pytest.approx(few, rel=0.001)


def test_the_feature_that_drives_uplift_is_found_with_its_segments(large):
    (driver,) = evaluated(large).challenger.drivers
    assert driver.feature == "need"
    assert driver.explains > 0.85
    for segment, middle in zip(driver.segments, (1 / 8, 3 / 8, 5 / 8, 7 / 8), strict=True):
        assert near(segment.offers["small"].measured, 0.16 * middle)


@pytest.mark.parametrize(
    ("seen", "tonight", "labels"),
    [
        ([0, 0, 0, 0, 1], [1, None, 0], ["1", "(missing)", "0"]),
        ([0, 1, 1, 1, 1], [1, None, 0], ["1", "(missing)", "0"]),
        ([1, 2, 3, 4, 5], [-9, 3, 99], ["up to 2", "over 2, up to 3", "over 4"]),
        (["a", "b", "b"], ["a", "new", None], ["a", "(other)", "(missing)"]),
    ],
)
def test_every_value_falls_in_the_segment_that_names_it(seen, tonight, labels):
    text = ["x"] if isinstance(seen[0], str) else []
    segments = Segments(*describe_features(pd.DataFrame({"x": seen * 100}), ["x"], text))
    assert [segments.labels[cell] for cell in segments.place(pa.table({"x": tonight}))] == labels


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_a_tiny_holdout_is_counted_and_claims_nothing(rows):
    evaluation = evaluated(experiment(8)[:rows], champion=blurred(0.1, 2), budget=BUDGET)
    assert evaluation.metrics() == {"holdout_rows": rows}
    assert not evaluation.challenger.faults
    text = evaluation.model_dump_json()
    assert Evaluation.model_validate_json(text).model_dump_json() == text


def test_an_arm_that_no_held_out_user_got_is_unmeasured_and_spoils_no_other():
    table = experiment(9, users=20_000).filter(pc.field(columns.ARM) != "large")
    small, large = evaluated(table).challenger.offers
    assert near(small.effect.measured, 0.08)
    assert math.isnan(large.effect.measured.value)


def test_a_negative_effect_leaves_the_normalised_figure_out_of_the_metrics():
    def harm(rows):
        return truth(rows) - [0, 0.15, 0]

    found = evaluated(experiment(10, users=20_000, rates=harm), Formula(harm)).metrics()
    assert found["auuc_small"] > 0
    assert "normalised_auuc_large" in found
    assert "normalised_auuc_small" not in found


def test_layer_3_is_scored_on_exposures_with_a_past_beside_its_rivals():
    rng = np.random.default_rng(0)
    before = 1.0 * (rng.random(3_000) < 0.4)
    now = 1.0 * (rng.random(3_000) < 0.2 + 0.4 * before)
    frame = (
        experiment(11, users=3_000)
        .to_pandas()
        .assign(before=np.where(np.arange(3_000) < 2_000, before, np.nan))
    )
    table = pa.Table.from_pandas(frame.assign(**{columns.OUTCOME: now, columns.REPEATED: True}))

    def forecast(model, rows):
        seen = rows["before"].to_numpy()
        return {"model": 0.2 + 0.4 * seen, "it_repeats": seen, "ignore_it": 0 * seen + 0.35}

    layer3 = evaluated(table, forecast=forecast, batches=4).challenger.layer3
    assert layer3.pairs == 2_000
    assert layer3.errors["it_repeats"].value == pytest.approx((now != before)[:2_000].mean())
    assert all(lead.low > 0 for lead in layer3.leads.values())


@pytest.mark.slow
@pytest.mark.parametrize(("repeats", "unequal"), [(1, False), (3, True)])
def test_intervals_cover_the_truth_95_times_in_100(repeats, unequal):
    model, champion = Formula(), blurred(0.1, 2)
    value = true_policy_value(model, 0.6)
    truths = {
        "effect": 0.08,
        "auuc": TRUE_AREAS[1],
        "qini": 0.06,
        "top decile": 0.152,
        "policy": value,
        "improvement": 0.1**2 / 2,
    }
    covered = []
    for seed in range(1_000):
        found = evaluated(experiment(seed, 3_000, repeats, unequal), model, champion, BUDGET)
        small, large = found.challenger.offers
        estimates = small.effect.measured, large.auuc, small.qini.at(0.5), small.deciles[0].measured
        estimates += found.challenger.policy.targeted.at(0.6), found.comparison.improvement
        covered.append([e.low < true < e.high for e, true in zip(estimates, truths.values(), strict=True)])
    coverage = dict(zip(truths, np.mean(covered, axis=0).tolist(), strict=True))
    print(coverage)
    assert all(0.93 <= share <= 0.97 for share in coverage.values()), coverage
