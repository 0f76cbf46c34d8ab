"""A list in money: what it gains and costs, and which limits hold it back."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from disco.allocation.totals import Allocation, Limit, Measured
from disco.config import Exposures
from disco.metrics import Estimate
from disco_pipelines.report.wording import number, total

NAMED_LIMITS = 5


class Figure(NamedTuple):
    label: str
    expected: str
    measured: str = ""
    interval: str = ""


def figures(allocation: Allocation, exposures: Exposures) -> list[Figure]:
    found, spend, gain = allocation.measured or Measured(), allocation.spend, allocation.gain
    more = "less" if exposures.sign < 0 else "more"
    returns = found.return_on_spend
    guardrails = (limit for limit in allocation.limits if limit.kind == "guardrails")
    return [
        _figure(f"Gain: {more} {exposures.outcome}", gain, found.gain, "+"),
        _figure("Bill", spend, found.spend),
        _figure("Return on a unit of money", gain / spend if spend else math.nan, returns),
        _figure(
            f"Cost of one {more} {exposures.outcome}",
            spend / gain if gain > 0 else math.nan,
            _inverse(returns),
        ),
        Figure(
            "The last unit of money bought",
            number(allocation.marginal_return) if _is_spent(allocation) else "n/a",
        ),
        *(
            _figure(f"Added to {limit.name}", limit.used, found.guardrails.get(limit.name), "+")
            for limit in guardrails
        ),
    ]


def binding(limits: Sequence[Limit], min_return_binds: bool = False) -> str:
    keys = [limit.key for limit in limits if limit.binds] + ["min_return"] * min_return_binds
    more = f" and {len(keys) - NAMED_LIMITS} more" if keys[NAMED_LIMITS:] else ""
    return ", ".join(keys[:NAMED_LIMITS]) + more if keys else "none"


def why_unspent(allocation: Allocation) -> str:
    keys = binding(allocation.limits[1:], allocation.min_return_binds)
    return "the model sees nothing more that it could buy" if keys == "none" else f"other limits bind: {keys}"


def doubts(allocation: Allocation) -> Iterator[str]:
    """Warnings of limits that may not do what was meant."""
    if empty := allocation.empty_groups:
        yield f"budget.totals names {list(empty[:NAMED_LIMITS])}, which no user has tonight."
    found = allocation.measured.guardrails if allocation.measured else {}
    for limit in allocation.limits:
        added = found.get(limit.name, Estimate()) if limit.kind == "guardrails" else Estimate()
        if added.low > limit.amount or added.high - added.value > abs(limit.amount) > 0:
            standing = (
                "is measurably passed" if added.low > limit.amount else "is too fine for the data to hold"
            )
            yield (f"budget.{limit.key} = {limit.amount:g} {standing}: the list adds {total(added)}.")


def _is_spent(allocation: Allocation) -> bool:
    """Otherwise the last unit was the one that some other limit allowed, or there was nothing more to buy."""
    return allocation.min_return_binds or any(limit.binds for limit in allocation.limits[:1])


def _figure(label: str, expected: float, measured: Estimate | None, sign: str = "") -> Figure:
    if not (measured and measured.known):
        return Figure(label, number(expected, sign))
    high = number(measured.high, sign, measured.low) if math.isfinite(measured.high) else "any amount"
    low = number(measured.low, sign, measured.high if math.isfinite(measured.high) else 0)
    return Figure(label, number(expected, sign), number(measured.value, sign), f"{low} to {high}")


def _inverse(returns: Estimate) -> Estimate:
    if not (returns.known and returns.value > 0):
        return Estimate()
    return Estimate(
        value=1 / returns.value, low=1 / returns.high, high=1 / returns.low if returns.low > 0 else math.inf
    )
