"""Tonight's list on held-out users, and a lower outcome that is better."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from disco.allocation.assignments import Assigner
from disco.allocation.plan import solve
from disco.allocation.tally import Tally
from disco.config import Config
from disco.data import columns, lists
from disco.evaluation import ledger
from disco.evaluation.evaluator import Evaluator, why_incomparable
from disco.evaluation.list_check import ListCheck, measured
from disco.evaluation.spending import spend
from tests.disco.evaluation.test_ledger import sent
from tests.disco.evaluation.world import (
    ARMS,
    PROFILE,
    TONIGHT,
    Formula,
    allocated,
    config_with,
    evaluated,
    experiment,
    no_forecast,
    people,
    scores_of,
    truth,
)

COST = {"small": 2, "large": 5}
SIDED = PROFILE.model_copy(update={"cost": "paid", "guardrails": ("complaints",)})


def true_costs(users):
    """`small` has a fixed price, and `large` is paid on use."""
    return np.column_stack([np.zeros(len(users)), np.full(len(users), 2), 8 * truth(users)[:, 2]])


@dataclass(frozen=True)
class Blurred(Formula):
    """Its costs of `large` are right on average, and off by up to `error` for each user."""

    error: float = 0

    def side_outcomes(self, users, _=None):
        costs = true_costs(users)
        costs[:, 2] *= 1 + self.error * (2 * np.asarray(users["noise"]) - 1)
        return {"paid": costs, "complaints": np.tile([0.1, 0.1, 0.12], (len(users), 1))}


def night(seed, error, rows=30_000):
    """The list's summary, and its true gain, bill and complaints."""
    rng, model = np.random.default_rng([1, seed]), Blurred(profile=SIDED, error=error)
    holdout = experiment(seed, rows)
    arm = pd.Index(ARMS).get_indexer(holdout[columns.ARM].to_pandas())
    paid = np.choose(arm, [0, 2, 8 * holdout[columns.OUTCOME].to_numpy()])
    complaints = 1.0 * (rng.random(rows) < np.array([0.1, 0.1, 0.15])[arm])
    holdout = holdout.append_column(columns.side("paid"), pa.array(paid))
    holdout = holdout.append_column(columns.side("complaints"), pa.array(complaints))

    settings = config_with(total=1, cost=COST).model_dump()
    settings["exposures"]["cost"] = "paid"
    settings["budget"] = {"total": 3_000, "explore": 0, "guardrails": {"complaints": 1_000}}
    config, users = Config.model_validate(settings), people(rng, 4_000)
    stems = zip(("cost", "guardrail_complaints"), model.side_outcomes(users).values(), strict=True)
    sides = {
        f"{stem}_{arm}": each for stem, values in stems for arm, each in zip(ARMS, values.T, strict=True)
    }
    scores = scores_of(truth(users), **sides)
    evaluator = Evaluator(model, None, budget=None, sample=holdout[:1], forecast=no_forecast)
    assigner, plan, sums = spend(
        Assigner.of(SIDED.treatment, config, TONIGHT, scores.column_names),
        lambda each: solve(each.limits, each.exploration, lambda work: work(each.candidates(scores))),
        lambda *chosen: ListCheck(evaluator, *chosen).summarise(holdout),
    )
    assignments = assigner.assign(plan, scores)
    summary = Tally.of(assigner, assignments).conclude(assigner, plan)
    given = np.arange(len(users)), pd.Index(ARMS).get_indexer(assignments["arm"].to_pandas())
    gain = (truth(users) - truth(users)[:, :1])[given].sum()
    truths = gain, true_costs(users)[given].sum(), 0.05 * (given[1] == 2).sum()
    return summary, measured(sums, summary, "paid"), truths


def test_the_bill_holds_in_truth_though_allocation_favours_underestimated_costs():
    for seed in range(3):
        summary, _, (_, bill, _) = night(seed, error=0.6, rows=100_000)
        assert summary.cost_factors["large"] > 1.2
        assert bill == pytest.approx(3_000, rel=0.05)


def test_measured_totals_cover_the_truth_and_right_costs_are_left_nearly_alone():
    covered, bills = [], []
    for seed in range(30):
        _, found, truths = night(seed, error=0, rows=15_000)
        figures = found.gain, found.spend, found.guardrails["complaints"]
        covered.append([each.low < true < each.high for each, true in zip(figures, truths, strict=True)])
        bills.append(truths[1] / 3_000 - 1)
    assert np.mean(covered, axis=0).min() >= 0.8
    assert np.median(np.abs(bills)) < 0.02


def test_a_champion_that_has_not_learned_tonights_cost_gives_way():
    assert "not learned ['paid', 'complaints']" in why_incomparable(PROFILE, SIDED, same_split=True)
    assert why_incomparable(SIDED, PROFILE, same_split=True) is None


def test_churn_that_is_better_lower_has_the_figures_of_retention():
    kept, budget = experiment(0, 10_000), config_with(total=100, cost=COST).budget
    place = kept.column_names.index(columns.OUTCOME)
    lost = kept.set_column(place, columns.OUTCOME, pa.array(1 - kept[columns.OUTCOME].to_numpy()))
    higher = evaluated(kept, budget=budget).challenger
    lower = evaluated(lost, Formula(lambda rows: 1 - truth(rows)), budget=budget, sign=-1).challenger
    assert lower.faults == ()
    assert lower.metrics()["effect_large"] == pytest.approx(-higher.metrics()["effect_large"])
    assert lower.metrics()["low_effect_large"] == pytest.approx(-higher.metrics()["high_effect_large"])
    assert lower.metrics()["auuc_large"] == pytest.approx(higher.metrics()["auuc_large"], rel=1e-3)
    assert lower.policy.targeted.at(1).value == pytest.approx(higher.policy.targeted.at(1).value, rel=1e-3)
    assert lower.levels["none"].measured.value == pytest.approx(1 - higher.levels["none"].measured.value)


def test_churn_that_is_better_lower_has_the_list_and_the_ledger_of_retention():
    rates, config = truth(people(np.random.default_rng(0), 3_000)), config_with(total=2_000, cost=COST)
    lower = config.model_copy(update={"exposures": config.exposures.model_copy(update={"better": "lower"})})
    kept, lost = allocated(scores_of(rates), config)[0], allocated(scores_of(1 - rates), lower)[0]
    pd.testing.assert_frame_equal(*(each.drop(columns="expected_baseline") for each in (kept, lost)))

    rows, _ = sent(np.random.default_rng(0))
    churn = rows.assign(**{name: 1 - rows[name] for name in (columns.OUTCOME, lists.BASELINE)})
    entries = (
        ledger.conclude(ledger.summarise(*each), TONIGHT, 1, 1) for each in ((rows, {}), (churn, {}, -1))
    )
    assert next(entries).gain == pytest.approx(next(entries).gain)
