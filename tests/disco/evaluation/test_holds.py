from datetime import timedelta

import numpy as np
import pyarrow.compute as pc
import pytest

from disco.config.decisions import Budget
from disco.data import columns
from disco.evaluation.holds import Safety, inherited, review_holdout, spend_per_user
from disco_pipelines.report.wording import targeted_spend
from tests.disco.evaluation.world import (
    TONIGHT,
    Formula,
    allocated,
    blurred,
    config_with,
    distorted,
    evaluated,
    experiment,
    people,
    scores_of,
    truth,
)

USERS = 10_000
BUDGET = Budget(total=20_000, cost={"small": 2, "large": 5})
NEW = Safety(as_of=TONIGHT)


def measured(rates=truth, users=30_000, model=None):
    """Without its calibration faults, so that the gain alone decides."""
    found = evaluated(experiment(2, users, rates=rates), model, budget=BUDGET).challenger
    return found.model_copy(update={"faults": ()})


def faint(rows):
    """A gain that 100 users cannot show."""
    return 0.4 + truth(rows) / 20


def after(safety, found, days=0, budget=BUDGET):
    return review_holdout(safety, TONIGHT + timedelta(days), found, budget, USERS)


def with_total(total):
    return BUDGET.model_copy(update={"total": total})


@pytest.fixture(scope="module")
def helps():
    return measured()


@pytest.fixture(scope="module")
def held():
    return after(NEW, measured(lambda rows: 0.8 - truth(rows)))


def test_harm_puts_a_model_on_hold_and_a_gain_does_not(held, helps):
    assert (held.hold.cause, held.hold.since) == ("harm", TONIGHT)
    assert Safety.model_validate_json(held.model_dump_json()).hold == held.hold
    assert after(NEW, helps).hold is None


@pytest.mark.parametrize("budget", [BUDGET, with_total(100), with_total(0), None])
@pytest.mark.parametrize("users", [None, 6, 100])
def test_no_measurement_or_one_too_small_to_tell_leaves_the_hold_under_any_budget(held, users, budget):
    found = users and measured(faint, users)
    assert after(held, found, days=1, budget=budget).hold == held.hold
    assert after(NEW, found, days=1, budget=budget).hold is None


def test_a_measured_gain_ends_the_hold_unless_it_is_older(held, helps):
    assert after(held, helps, days=1).hold is None
    assert after(held, helps, days=-1).hold == held.hold


def test_a_model_that_would_give_nothing_is_cleared(held):
    assert after(held, measured(model=distorted(lambda uplifts, rows: -0.1)), days=1).hold is None


def test_a_larger_budget_that_reaches_users_who_are_harmed_is_held_even_without_a_new_holdout():
    def rates(rows):
        uplift = np.where(np.asarray(rows["need"]) > 0.8, 0.2, -0.2)
        return 0.4 + np.stack([0 * uplift, uplift, uplift], axis=1)

    found = measured(rates)
    tight = after(NEW, found, budget=with_total(4_000))
    assert tight.hold is None
    for tonight in (found, None):
        loose = after(tight, tonight, days=1, budget=with_total(50_000))
        assert loose.hold.cause == "harm"
        assert after(loose, None, days=2, budget=with_total(4_000)).hold == loose.hold


@pytest.mark.parametrize("budget", [BUDGET, None])
def test_bad_calibration_is_a_hold_that_a_small_holdout_does_not_end(helps, budget):
    found = evaluated(
        experiment(2, 30_000), Formula(lambda rows: truth(rows) + 0.3), budget=BUDGET
    ).challenger
    failed = after(NEW, found, budget=budget)
    assert "badly calibrated" in failed.hold.reason
    assert after(failed, measured(faint, 100), days=1, budget=budget).hold == failed.hold
    assert after(failed, helps, days=1, budget=budget).hold is None
    assert after(failed.accepting_faults(), found, days=1, budget=budget).hold is None


def test_force_does_not_accept_harm(held):
    assert held.accepting_faults().hold == held.hold


def test_a_challenger_inherits_a_hold_unless_it_is_measurably_better_or_answers_another_question(held):
    holdout = experiment(2, 30_000)
    assert inherited(held, evaluated(holdout[:100], Formula(), Formula()), TONIGHT).hold.cause == "harm"
    assert inherited(held, evaluated(holdout, Formula(), blurred(0.1, 2)), TONIGHT).hold is None
    assert inherited(held, evaluated(holdout, Formula(), Formula(), same_outcome=False), TONIGHT).hold is None


@pytest.mark.parametrize(("total", "explore"), [(5_000, 0), (5_000, 0.05), (10_000, 0.2), (2_000, 0.2)])
def test_the_spend_that_is_judged_is_the_one_that_allocation_reaches(total, explore):
    config = config_with(total=total, cost=BUDGET.cost, explore=explore)
    _, given = allocated(scores_of(truth(people(np.random.default_rng(0), USERS))), config)
    assert spend_per_user(config.budget, USERS) == pytest.approx(targeted_spend(given), rel=0.15)


def test_an_offer_that_nobody_can_be_given_is_not_measured_as_part_of_the_list():
    assert with_total(4).affordable().withdrawn == ("large",)
    assert with_total(1).affordable().withdrawn == ()


def test_withdrawing_harmful_offers_for_a_night_does_not_erase_what_they_did(held):
    only_small = BUDGET.model_copy(update={"withdrawn": ("large",)})
    no_offer = distorted(lambda uplifts, rows: np.array([-0.1, 0.1]))
    found = evaluated(experiment(2, 30_000), no_offer, budget=only_small).challenger
    cleared = after(held, found.model_copy(update={"faults": ()}), days=1, budget=only_small)
    assert cleared.hold is None
    assert after(cleared, None, days=2).hold.cause == "harm"


def test_an_offer_without_held_out_rows_hides_no_harm():
    table = experiment(2, 30_000, rates=lambda rows: 0.8 - truth(rows))
    found = evaluated(table.filter(pc.field(columns.ARM) != "large"), budget=BUDGET).challenger
    assert after(NEW, found.model_copy(update={"faults": ()}), budget=with_total(8_000)).hold.cause == "harm"
