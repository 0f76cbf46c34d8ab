"""The ledger against known truths, and what holds, training and promotion make of it."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from disco.config.decisions import Budget, Promotion
from disco.data import columns, lists
from disco.data.periods import Period
from disco.data.weights import Weights
from disco.evaluation import ledger
from disco.evaluation.changes import age_limit, changed_on, with_change
from disco.evaluation.holds import Safety, inherited, review_holdout, review_ledger
from disco.evaluation.ledger import Entry, Pooled
from tests.disco.evaluation.world import PROFILE, TONIGHT, Formula, evaluated, experiment

BUDGET = Budget(total=20_000, cost={"small": 2, "large": 5})


def sent(rng, users=1_500, effect=0.1, revenue=False):
    """A list and its true gain. The unlisted users who were explored buy more, and the baseline is wrong."""
    listed, habit = rng.random(users) < 0.9, rng.random(users)
    chance = np.where(listed, 0.88, 0.6)
    offer, base = rng.random(users) < chance, 0.2 + 0.3 * habit + 0.25 * ~listed
    uplift = effect * (0.5 + habit)
    size = rng.lognormal(-0.32, 0.8, users) if revenue else 1
    rows = {
        columns.ARM: np.where(offer, "small", "none"),
        lists.OFFER: offer,
        columns.PROPENSITY: np.where(offer, chance, 1 - chance),
        lists.BASELINE: 0.1 + 0.2 * habit,
        lists.EXPECTED_GAIN: 0.1 * offer,
        lists.EXPECTED_COST: 2.0 * offer,
        columns.OUTCOME: 1.0 * size * (rng.random(users) < base + uplift * offer),
    }
    return pd.DataFrame(rows), uplift[offer].sum()


def measured(rows, paid=None) -> Entry | None:
    return ledger.conclude(ledger.summarise(rows, paid or {}), TONIGHT, 130, 2_600)


def entry(day, gain=100.0, error=20.0, surprise=0.0) -> Entry:
    figures = {"gain": gain, "low_gain": gain - 2 * error, "high_gain": gain + 2 * error}
    figures |= {"expected_gain": 100, "expected_spend": 2_000, "spend": 2_000, "standard_error": error}
    figures |= {"offers": 1_000, "logged": 1_000, "controls": 100, "surprise": surprise, "surprise_error": 15}
    return Entry(as_of=TONIGHT + timedelta(day), **figures)


@pytest.mark.parametrize("revenue", [False, True])
def test_the_intervals_cover_the_true_gain(revenue):
    rng = np.random.default_rng(0)
    found = [(measured(rows), true) for rows, true in (sent(rng, revenue=revenue) for _ in range(600))]
    covered = np.mean([each.low_gain <= true <= each.high_gain for each, true in found])
    print(f"{covered:.1%} covered")
    assert 0.92 < covered < 0.985
    pooled = Pooled.of(each for each, _ in found).gain
    assert abs(pooled.value - sum(true for _, true in found)) < 3 * pooled.error < 0.1 * pooled.value


def test_sums_add_up_across_batches_and_the_bill_follows_the_outcomes():
    rows, _ = sent(np.random.default_rng(1))
    sums = ledger.summarise(rows[:400], {"small": 5}) + ledger.summarise(rows[400:], {"small": 5})
    assert ledger.conclude(sums, TONIGHT, 130, 2_600).gain == pytest.approx(measured(rows).gain)
    assert sums["spend"] == 5 * rows[columns.OUTCOME][rows[lists.OFFER]].sum()
    assert measured(rows).spend == 2 * rows[lists.OFFER].sum()


def test_a_list_is_measured_only_as_far_as_the_log_holds_it():
    rows, _ = sent(np.random.default_rng(2))

    def logged(kept):
        return measured(rows.assign(**{columns.OUTCOME: rows[columns.OUTCOME].where(kept)}))

    assert logged(~rows[lists.OFFER]) is None
    assert logged(rows[lists.OFFER]).gain is None
    half, whole = logged(rows.index % 2 == 0), measured(rows)
    assert Pooled.of([half]).expected_gain == pytest.approx(65, rel=0.05)
    assert ledger.updated([half], [whole]) == ledger.updated([whole], [half]) == (whole,)


def test_the_trend_compares_the_last_week_with_the_weeks_before():
    falling = Pooled.of(entry(day, 100 if day < 14 else 40) for day in range(21))
    assert falling.trend.value == pytest.approx(-0.03)
    assert falling.trend.high < 0
    assert not Pooled.of(entry(day) for day in range(7)).trend.known


@pytest.mark.parametrize(
    ("gains", "held"),
    [([-20] * 7, True), ([100] * 6 + [-70], True), ([100] * 6 + [-45], False), ([-100] + [20] * 7, False)],
)
def test_recent_lists_that_did_harm_put_the_model_on_hold(gains, held):
    entries = [entry(day, gain) for day, gain in enumerate(gains)]
    assert bool(review_ledger(Safety(as_of=TONIGHT), TONIGHT + timedelta(14), entries).hold) == held


def test_harm_that_the_model_foresaw_in_random_offers_is_no_hold():
    foreseen = entry(0, -80).model_copy(update={"expected_gain": -70})
    assert review_ledger(Safety(as_of=TONIGHT), TONIGHT + timedelta(7), [foreseen]).hold is None


def test_only_later_lists_end_such_a_hold_and_an_older_holdout_does_not():
    harm, since, later = [entry(0, -80)], TONIGHT + timedelta(7), TONIGHT + timedelta(30)
    held = review_ledger(Safety(as_of=TONIGHT), since, harm)
    evaluation = evaluated(experiment(2, 30_000), Formula(), Formula(), budget=BUDGET)
    for safety in (held, inherited(held, evaluation, later)):
        safety = review_holdout(safety, later, evaluation.challenger, BUDGET, 10_000)
        assert review_ledger(safety, later, [*harm, entry(10, 30)]).hold.since == since
        assert review_ledger(safety, later, [*harm, *(entry(day, 30) for day in range(10, 16))]).hold is None


def test_a_change_is_dated_to_about_its_first_list_and_noise_is_none():
    def changes(seed, shift):
        surprises = 15 * np.random.default_rng(seed).normal(size=60) - 8 + shift * (np.arange(60) >= 35)
        return changed_on([entry(day, surprise=each) for day, each in enumerate(surprises)])

    assert sum(changes(seed, 0) is not None for seed in range(40)) <= 3
    assert np.median([(changes(seed, -40) - TONIGHT).days for seed in range(40)]) == pytest.approx(35, abs=2)


def test_rows_from_before_a_change_count_for_less():
    entries = [entry(day, surprise=-100 * (day >= 3)) for day in range(6)]
    treatment = with_change(PROFILE, entries, TONIGHT + timedelta(12), today=112).treatment
    rows = pd.DataFrame({columns.ARM: "none", columns.PROPENSITY: 0.5, columns.TIME: [102.9, 103]})
    assert Weights.of(treatment, rows).importance.tolist() == [0.15, 1]
    assert with_change(PROFILE, entries[:3], TONIGHT, today=112) == PROFILE


@pytest.mark.parametrize(("saw_until", "limit"), [(95, 0), (103, 3), (150, 14)])
def test_a_champion_ages_faster_after_a_change_or_a_launch(saw_until, limit):
    counts = {0: {"none": 9, "small": 9}, 100: {"none": 9, "small": 9, "large": 9}}
    periods = tuple(Period(start=day, rows=rows, factors={}, importance=1) for day, rows in counts.items())
    for update in ({"changed_at": 100}, {"periods": periods}):
        assert (
            age_limit(Promotion(), PROFILE.treatment.model_copy(update=update), saw_until).max_age_days
            == limit
        )
    assert age_limit(Promotion(), PROFILE.treatment, saw_until).max_age_days == 14
