from dataclasses import replace

import numpy as np
import pytest

from disco.config.decisions import Promotion
from disco.data.profile import Categorical
from disco.evaluation.holds import Hold
from disco.evaluation.promotion import decide
from tests.disco.evaluation.world import (
    PROFILE,
    TONIGHT,
    Formula,
    blurred,
    distorted,
    evaluated,
    experiment,
    profile_of,
    truth,
)

RULE = Promotion(max_age_days=14)
FRESH, OLD = 1, 15


@pytest.fixture(scope="module")
def holdout():
    return experiment(1, users=30_000)


def with_arms(model, *arms):
    treatment = PROFILE.treatment.model_copy(update={"arms": arms})
    return replace(model, profile=PROFILE.model_copy(update={"treatment": treatment}))


def test_the_paired_comparison_measures_the_fall_in_squared_error(holdout):
    improvement = evaluated(holdout, blurred(0.04, 2), blurred(0.12, 3)).comparison.improvement
    assert improvement.low < (0.12**2 - 0.04**2) / 2 < improvement.high
    assert improvement.low > 0


@pytest.mark.parametrize(
    ("challenger", "champion", "age", "promoted", "reason"),
    [
        (Formula(), None, None, True, "no champion"),
        (Formula(), blurred(0.08, 2), FRESH, True, "is measurably better"),
        (Formula(), Formula(), FRESH, False, "within the limit"),
        (Formula(), Formula(), OLD, True, "past the limit"),
        (blurred(0.08, 2), Formula(), OLD, False, "is measurably worse"),
        (Formula(), Formula(lambda rows: truth(rows) + 0.3), FRESH, True, "champion now fails"),
    ],
)
def test_the_rule(holdout, challenger, champion, age, promoted, reason):
    decision = decide(evaluated(holdout, challenger, champion), age, RULE)
    assert decision.promote == promoted
    assert reason in " ".join(decision.reasons)


def test_of_200_challengers_no_better_than_a_fresh_champion_few_are_promoted():
    nights = (
        evaluated(experiment(seed, 1_500, repeats=2, unequal=True), blurred(0.05, 3 + seed), blurred(0.05, 2))
        for seed in range(200)
    )
    promoted = sum(decide(night, FRESH, RULE).promote for night in nights)
    print(f"{promoted} of 200 promoted")
    assert promoted <= 10


BAD_MODELS = {
    "one NaN": Formula(lambda rows: np.where(np.arange(len(rows))[:, None] == 7, np.nan, truth(rows))),
    "all infinite": Formula(lambda rows: truth(rows) * np.inf),
    "rates doubled": Formula(lambda rows: truth(rows) + 0.3),
    "uplift inverted": distorted(lambda uplifts, rows: -uplifts),
    "ranking inverted": distorted(lambda uplifts, rows: np.array([0.16, 0.2]) - uplifts),
    "uplift tripled": distorted(lambda uplifts, rows: 3 * uplifts),
    "effect missed": distorted(lambda uplifts, rows: 0 * uplifts),
    "mostly noise": blurred(0.3, 5),
}


@pytest.mark.parametrize("name", BAD_MODELS)
def test_a_broken_or_badly_calibrated_model_is_never_promoted_not_even_the_first(holdout, name):
    decision = decide(evaluated(holdout, BAD_MODELS[name]), None, RULE)
    assert not decision.promote
    assert ("not finite" if name in ("one NaN", "all infinite") else "badly calibrated") in decision.reasons[
        1
    ]


def test_a_slightly_wrong_model_passes_on_a_huge_holdout():
    def exact(rng, mean):
        return mean + rng.normal(0, 0.01, len(mean))  # as telling as two thousand times as many 0s and 1s

    table = experiment(2, users=100_000, outcome=exact)
    off = distorted(lambda uplifts, rows: 1.25 * uplifts + 0.005, profile=profile_of(table))
    found = evaluated(table, off).challenger
    assert found.offers[0].effect.predicted > found.offers[0].effect.measured.high
    assert not found.faults


def rare(rng, mean):
    return 1.0 * (rng.random(len(mean)) < mean)


def revenue(rng, mean):
    return rare(rng, mean) * rng.lognormal(-2, 2, len(mean))


@pytest.mark.parametrize("nights", [20, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("users", "rate", "outcome"), [(60, 1, rare), (1_500, 0.01, rare), (4_000, 0.05, revenue)]
)
def test_a_sound_first_model_passes_on_small_rare_or_heavy_tailed_data(users, rate, outcome, nights):
    """The model's level in each arm is as noisy as training on four times the holdout leaves it."""
    for seed in range(nights):
        world = {"outcome": outcome, "rates": lambda rows: rate * truth(rows), "unequal": True}
        training = experiment(10_000 + seed, 4 * users, **world)
        frame = training.to_pandas().assign(weight=lambda rows: 1 / rows.disco_propensity)
        sums = frame.assign(total=frame.weight * frame.disco_outcome).groupby("disco_arm")[
            ["total", "weight"]
        ]
        levels = (sums.sum()["total"] / sums.sum()["weight"])[list(PROFILE.treatment.arms)].to_numpy()
        factors = levels / [0.325, 0.405, 0.425]
        model = Formula(lambda rows, factors=factors: truth(rows) * factors, profile_of(training))
        decision = decide(evaluated(experiment(seed, users, **world), model), None, RULE)
        assert decision.promote, (seed, decision.reasons)


def test_a_champion_that_may_have_trained_on_the_holdout_is_scored_on_none_of_it(holdout):
    def memorised(rows):
        raise AssertionError("The champion was shown rows that it may have trained on.")

    evaluation = evaluated(holdout, Formula(), Formula(memorised), same_split=False)
    assert (evaluation.champion, evaluation.comparison) == (None, None)
    decision = decide(evaluation, FRESH, RULE)
    assert decision.promote
    assert "may have trained on" in decision.reasons[0]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"outcome": PROFILE.outcome.model_copy(update={"name": "spend"})}, "another outcome"),
        ({"features": (Categorical(name="need", missing=0, shares={}),)}, "['need']"),
        ({"treatment": with_arms(Formula(), "small", "none", "large").profile.treatment}, "another control"),
        ({"treatment": with_arms(Formula(), "none", "a", "b").profile.treatment}, "none of tonight's offers"),
    ],
)
def test_a_champion_for_another_question_gives_way(holdout, change, reason):
    decision = decide(
        evaluated(holdout, Formula(), Formula(profile=PROFILE.model_copy(update=change))), 1, RULE
    )
    assert decision.promote
    assert reason in decision.reasons[0]


def test_an_outcome_of_the_same_name_under_other_settings_is_another_outcome(holdout):
    decision = decide(evaluated(holdout, Formula(), Formula(), same_outcome=False), FRESH, RULE)
    assert decision.promote
    assert "another outcome" in decision.reasons[0]


def test_a_model_on_hold_loses_to_one_that_is_not_whatever_their_errors(holdout):
    hold = Hold(since=TONIGHT, cause="harm", reason="Its list did harm.")
    worse, better = (
        evaluated(holdout, blurred(0.08, 2), Formula()),
        evaluated(holdout, Formula(), blurred(0.08, 2)),
    )
    assert decide(worse, FRESH, RULE, champion_hold=hold).promote
    assert not decide(better, OLD, RULE, challenger_hold=hold).promote
    assert not decide(worse, FRESH, RULE, champion_hold=hold, challenger_hold=hold).promote


def test_arms_are_matched_by_label_and_a_new_offer_retires_an_equal_champion(holdout):
    reordered = with_arms(Formula(lambda rows: truth(rows)[:, [0, 2, 1]]), "none", "large", "small")
    assert not decide(evaluated(holdout, Formula(), reordered), FRESH, RULE).promote

    older = with_arms(Formula(lambda rows: truth(rows)[:, [0, 1, 2]]), "none", "retired", "large")
    evaluation = evaluated(holdout, Formula(), older)
    assert evaluation.comparison.offers == ("large",)
    assert decide(evaluation, FRESH, RULE).promote
    assert not decide(evaluated(holdout, blurred(0.1, 2), older), FRESH, RULE).promote


def test_an_offer_that_left_the_logs_is_no_reason_to_replace_the_champion(holdout):
    without = with_arms(Formula(lambda rows: truth(rows)[:, :2]), "none", "small")
    assert not decide(evaluated(holdout, without, Formula()), FRESH, RULE).promote


def test_a_model_from_far_fewer_rows_does_not_win_by_age_on_a_holdout_too_small_to_show_it_worse(holdout):
    evaluation = evaluated(holdout[:250], distorted(lambda uplifts, rows: [0.08, 0.1]), Formula())
    assert decide(evaluation, OLD, RULE).promote
    assert not decide(evaluation, OLD, RULE, share_of_rows=0.1).promote
