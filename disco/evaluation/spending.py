"""Spends a budget, with the costs corrected and the list measured on held-out users."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from disco.allocation.assignments import Assigner
from disco.allocation.plan import Plan
from disco.evaluation.assessment import Sums
from disco.evaluation.list_check import cost_factor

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
    for _ in range(CORRECTIONS if check and plan.lists else 0):
        assert check
        held_out, before = check(assigner, plan), assigner.cost_factor
        if not (cost and (factor := cost_factor(held_out, cost))):
            break
        assigner = replace(assigner, cost_factor=factor)
        plan = solve(assigner)
        if abs(factor / before - 1) < SETTLED:
            break
    return Spending(assigner, plan, held_out)
