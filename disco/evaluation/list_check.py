"""Measures tonight's list: held-out users choose by the same prices, and the experiment says what came of it.

Allocation favours users whose gain is overestimated and whose cost is underestimated. Held-out rows had no
part in those errors, so they show how far the list's expected totals are off.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from disco.allocation.assignments import GROUP, Assigner
from disco.allocation.plan import Plan
from disco.allocation.totals import Allocation, Measured
from disco.data import columns
from disco.data.labels import as_numbers
from disco.evaluation.assessment import Assessor, Sums
from disco.evaluation.evaluator import Evaluator, Scores
from disco.evaluation.tally import Gains, Rows, Tally
from disco.metrics.estimate import Estimate

GAIN = ""  # beside the side outcomes' names, which are never empty
USUAL_BIAS = 0.02  # of the expected bill, beyond the training rows' own noise
TRAINING_NOISE = 0.5  # of the holdout's, which has a quarter as many rows
CHANCE = 2  # standard errors; a larger gap is believed, whatever is usual
LEAST_FACTOR = 0.5  # costs that seem to vanish are likelier missing from the log


@dataclass(frozen=True)
class ListCheck:
    """`summarise` each batch of held-out exposures and `merge` the results, as with `Evaluator`."""

    evaluator: Evaluator[Any]  # of the model that scored
    assigner: Assigner
    plan: Plan

    def summarise(self, exposures: pa.Table) -> Sums:
        if not len(exposures) or not len(table := self.evaluator.measurable(exposures)):
            return {}
        assessor = self.evaluator.assessors[Scores("challenger", bool(self.assigner.prefix))]
        rows, sign = assessor.read(table)[0], self.assigner.config.exposures.sign
        sides = assessor.side_outcomes(table, sign * rows.predicted)
        users = self.assigner.candidates(self._scores(assessor, table, rows, sides))
        arms = self.assigner.price_list.arms
        users = replace(users, comparable=users.comparable & np.isin(arms, assessor.arms))
        chosen = self.plan.options(users).best(self.plan.prices)
        figures = {GAIN: rows} | {
            name: replace(rows, outcome=as_numbers(name, table[columns.side(name)]), predicted=sides[name])
            for name in self.assigner.config.sides
        }
        return {
            name: {
                offer: each.pair(place).tally(listed, 0, 1, 1)
                for place, offer in enumerate(assessor.arms)
                if place and offer in arms
                for listed in [np.flatnonzero(chosen == arms.index(offer))]
            }
            for name, each in figures.items()
        }

    def _scores(
        self, assessor: Assessor, table: pa.Table, rows: Rows, sides: Mapping[str, np.ndarray]
    ) -> pa.Table:
        """The held-out rows as `scores` would have them."""
        config, prefix = self.assigner.config, self.assigner.prefix
        outcomes = config.exposures.sign * rows.predicted
        stems = {"outcome": outcomes, "uplift": outcomes - outcomes[:, :1]}
        stems |= {
            stem: sides[name]
            for stem, name in columns.published_sides(config.exposures.cost, config.guardrails).items()
        }
        by_stem = {prefix + stem: values for stem, values in stems.items()} | {"comparable": rows.allowed}
        scores = {
            f"{stem}_{self.assigner.suffixes[arm]}": values[:, place]
            for stem, values in by_stem.items()
            for place, arm in enumerate(assessor.arms)
        }
        group = {GROUP: table[columns.GROUP]} if config.group_column else {}
        return pa.table(scores | group | {"user_id": table[columns.USER_HASH]})


def cost_factors(sums: Sums, cost: str) -> dict[str, float] | None:
    """By which to multiply the learned costs that vary: their measured ratio, less its likely noise."""
    varying = {offer: tally for offer, tally in sums.get(cost, {}).items() if not _is_exact(tally)}
    found = _gains(varying)
    ratio = found.estimate(_ratio(found)) if found else Estimate()
    if not ratio.known:
        return None
    noise, gap = max(ratio.error**2, 1e-12), ratio.value - 1
    prior = max(USUAL_BIAS**2 + TRAINING_NOISE**2 * noise, gap**2 - CHANCE**2 * noise)
    return dict.fromkeys(varying, max(1 + gap * prior / (prior + noise), LEAST_FACTOR))


def measured(sums: Sums, allocation: Allocation, cost: str | None) -> Measured | None:
    """Each expected total, plus what the model missed for a held-out offer times the list's offers."""
    if not (gains := _gains(sums.get(GAIN, {}))):
        return None

    def corrected(found: Gains, expected: float) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            missed = found.gain[:, 0] / found.size[:, 0] - found.predicted[0] / found.size[0, 0]
        return np.asarray(expected + missed * allocation.offers)

    gain, spend, bill = corrected(gains, allocation.gain), np.array(allocation.spend), Estimate()
    if cost and (costs := _gains(sums[cost])):
        factors = allocation.cost_factors
        spend = sum(given.spend / factors.get(arm, 1) for arm, given in allocation.arms.items()) * _ratio(
            costs
        )
        bill = costs.estimate(spend)
    return Measured(
        gain=gains.estimate(gain),
        spend=bill,
        return_on_spend=gains.estimate(gain / spend) if (spend > 0).all() else Estimate(),
        guardrails={
            limit.name: found.estimate(corrected(found, limit.used))
            for limit in allocation.limits
            if limit.kind == "guardrails" and (found := _gains(sums[limit.name]))
        },
    )


def _gains(tallies: Mapping[str, Tally]) -> Gains | None:
    """Of all offers together. None if no held-out user would get one."""
    offers = [tally.measure(robust=True) for tally in tallies.values()]
    size = np.nansum([each.size for each in offers], axis=0)
    return Gains.of_all(offers, size) if offers and size[0, 0] > 0 else None


def _is_exact(tally: Tally) -> bool:
    """Whether each held-out offer cost just what was expected, as one with a fixed price does."""
    found = _gains({"": tally})
    return bool(found and found.seen[0, 1] and np.allclose(_ratio(found), 1, atol=1e-4))


@np.errstate(divide="ignore", invalid="ignore")
def _ratio(found: Gains) -> np.ndarray:
    """Measured over predicted, on each replicate."""
    return np.asarray(found.gain[:, 0] / found.size[:, 0] * found.size[0, 0] / found.predicted[0])
