"""Spends a budget, with the costs corrected and the list measured on held-out users."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from disco.allocation.assignments import Assigner
from disco.allocation.plan import Plan
from disco.evaluation.assessment import Sums
from disco.evaluation.list_check import cost_factors

CORRECTIONS = 3
SETTLED = 0.05  # a smaller change in the costs leaves the list too alike to measure again

Check = Callable[[Assigner, Plan], Sums]  # a pass of `ListCheck` over the holdout


class Spending(NamedTuple):
    assigner: Assigner
    plan: Plan
    held_out: Sums


def spend(assigner: Assigner, solve: Callable[[Assigner], Plan], check: Check | None) -> Spending:
    plan, cost = solve(assigner), assigner.config.exposures.cost
    held_out: Sums = {}
    if check is None or not plan.lists:
        return Spending(assigner, plan, held_out)
    for _ in range(CORRECTIONS):
        held_out, before = check(assigner, plan), assigner.cost_factors
        if not (cost and (factors := cost_factors(held_out, cost))):
            break
        assigner = replace(assigner, cost_factors=factors)
        plan = solve(assigner)
        if all(abs(factor / before.get(offer, 1) - 1) < SETTLED for offer, factor in factors.items()):
            break
    return Spending(assigner, plan, held_out)
