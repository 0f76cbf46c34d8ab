"""The measured value of spending as the model advises, beside the ways of spending that need no model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from disco.allocation.price_list import PriceList
from disco.config.decisions import Budget
from disco.evaluation.bins import ScoreBins
from disco.evaluation.convex_hull import Steps, hull_steps
from disco.evaluation.records import Curve, Policy
from disco.evaluation.tally import GROUPS, Gains, Rows, replicates
from disco.metrics.estimate import Estimate

SPENDS = np.linspace(0, 1, 41) ** 2  # of the largest spend worth showing; denser where budgets are tight


class PolicyAssessor:
    def __init__(
        self,
        arms: Sequence[str],
        budget: Budget | None,
        sample: np.ndarray,
        costs: np.ndarray,
        allowed: np.ndarray,
        comparable: np.ndarray,
    ) -> None:
        """`sample` holds some rows' predicted outcomes, their learned costs, and what they may be given.

        An offer is measured on its `comparable` share of the rows. No policy gives it to the others, so its
        gain and cost are scaled by that share to be per held-out row.
        """
        learned = [arm for arm, known in zip(arms, np.isfinite(costs).any(axis=0), strict=True) if known]
        self.price_list = PriceList.of(arms, budget, learned)
        self.min_return = (budget and budget.min_return) or 0
        self.positions = [arms.index(arm) for arm in self.price_list.arms]
        self.comparable = comparable[self.positions]
        self.mean_costs = np.nansum(costs.clip(min=0), axis=0)[self.positions] / max(len(costs), 1)
        self.ranks = ScoreBins(self._steps(sample, costs, allowed).ratio)

    def summarise(self, rows: Rows) -> dict[Any, Any]:
        """A step from one offer to another gains the second's effect less the first's.

        So each offer is tallied against the control, in the periods in which those two ran.
        """
        steps = self._steps(rows.predicted, rows.costs, rows.allowed)
        cell, cells = self.ranks.place(steps.ratio), len(self.ranks)
        spend = np.bincount(rows.group[steps.user] * cells + cell, steps.cost, GROUPS * cells)
        sums: dict[Any, Any] = {
            "spend": spend.reshape(GROUPS, cells),
            "rows": np.bincount(rows.group, minlength=GROUPS),
        }
        for offer, position in enumerate(self.positions[1:], start=1):
            amount = self.comparable[offer] * (1.0 * (steps.target == offer) - (steps.source == offer))
            moved = amount != 0
            sums[offer] = rows.pair(position).tally(steps.user[moved], cell[moved], cells, amount[moved])
        return sums

    def conclude(
        self, sums: Mapping[Any, Any], robust: bool, offers: Mapping[str, Gains], means: np.ndarray
    ) -> Policy | None:
        """`offers` holds each offer's gains on its own, and `means` each arm's mean predicted outcome."""
        singles = [offers[offer] for offer in self.price_list.arms[1:]]
        measured = [
            single.effect().times(share) for single, share in zip(singles, self.comparable[1:], strict=True)
        ]
        if not any(effect.known for effect in measured):
            return None
        gains = self.gains(sums, robust)
        best = int(np.nanargmax([effect.value for effect in measured]))
        bonferroni_margin = ndtri(1 - 0.025 / len(measured)) * measured[best].error
        costs = self.price_list.costs(means[self.positions], self.mean_costs) * self.comparable
        full_spend = gains.size[0].sum()
        spends = SPENDS * (max(full_spend, costs[best + 1]) or 1)

        effects = np.stack([np.zeros(len(gains.gain)), *(single.gain.sum(axis=1) for single in singles)], 1)
        effects *= self.comparable
        hull = [0, *hull_steps(np.array([[0, *(effect.value for effect in measured)]]), costs[None]).target]
        random = np.stack([np.interp(spends, costs[hull], replicate[hull]) for replicate in effects])

        return Policy(
            targeted=lead_over(0, gains, spends),
            random=Curve(x=tuple(spends), y=tuple(map(Estimate.from_replicates, random.T))),
            advantage=lead_over(random, gains, spends),
            best_offer=self.price_list.arms[best + 1],
            best_offer_spend=costs[best + 1],
            best_offer_gain=measured[best],
            best_offer_helps=bool(measured[best].low > 0 and measured[best].value > bonferroni_margin),
            full_spend=full_spend,
            predicted=tuple(np.interp(spends, [0, *gains.size[0].cumsum()], [0, *gains.predicted.cumsum()])),
        )

    def gains(self, sums: Mapping[Any, Any], robust: bool) -> Gains:
        """Of the policy's steps, in order, whose sizes are their costs."""
        present = sums["rows"] > 0
        return Gains.of_all(
            [sums[offer].measure(robust=robust) for offer in range(1, len(self.positions))],
            size=replicates(sums["spend"], present) / replicates(sums["rows"], present)[:, None],
        )

    def _steps(self, predicted: np.ndarray, costs: np.ndarray, allowed: np.ndarray) -> Steps:
        predicted = predicted[:, self.positions]
        uplifts = predicted - predicted[:, :1]
        gains = np.where(allowed[:, self.positions], uplifts, 0)
        return hull_steps(gains, self.price_list.costs(predicted, costs[:, self.positions]), self.min_return)


def lead_over(rival: np.ndarray | float, gains: Gains, spends: np.ndarray) -> Curve:
    """A policy's gain less a rival's, which is (replicates, spends)."""
    own = gains.curve(spends)
    points = (
        # Giving nothing gains exactly nothing, and needs no rows to show it.
        gains.estimate(lead, gains.reach(spend)) if gain.any() else Estimate.from_replicates(lead)
        for spend, lead, gain in zip(spends, (own - rival).T, own.T, strict=True)
    )
    return Curve(x=tuple(spends), y=tuple(points))
