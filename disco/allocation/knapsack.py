"""One arm for each user, for the most expected gain within a budget, without holding the population.

This is the greedy solution of the multiple-choice knapsack, with a radix selection in place of a sort. Each
step on a user's convex hull gets an integer key: its gain per cost, then the user's hash, then its level. A
round takes the steps below a cutoff. Each pass adds up costs by the keys' leading bits to narrow it.

A round ends at a step that does not fit. The next round spends what is left: it starts from the arms given so
far and leaves out those now too dear, so that it finds the cheaper offers that the first hulls skipped.

Money is counted in whole units, with costs rounded up, so sums are exact in any order and never overspend.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from disco.allocation.convex_hull import PriceList, Steps, hull_steps
from disco.errors import DiscoError

USER_BITS, LEVEL_BITS = 36, 7
RATIO_BITS = 20  # of a float32: ratios within 0.025% are tied, so rounding in the scores decides nothing
LAST_KEY = 2**63 - 1
BINS = 2**16
NEGLIGIBLE = 1e-5  # of the budget: not worth another pass


@dataclass(frozen=True)
class Candidates:
    """A batch of users. Columns follow the price list's arms."""

    user_hash: np.ndarray  # uint64
    eligible: np.ndarray
    gains: np.ndarray
    costs: np.ndarray
    comparable: np.ndarray  # false for an offer that the user may get only by exploration


@dataclass(frozen=True)
class Histogram:
    """Costs by key, less the fewest low bits that leave at most BINS keys. Sums do not depend on order."""

    keys: np.ndarray
    costs: np.ndarray
    dropped: int

    @classmethod
    def of(cls, keys: np.ndarray, costs: np.ndarray, dropped: int = 0) -> Self:
        order = keys.argsort()
        keys, costs = keys[order], costs[order]
        if len(keys) > BINS:
            differences = keys[1:] ^ keys[:-1]
            dropped = max(dropped, int(np.partition(differences, -BINS)[-BINS]).bit_length())
        keys = keys >> dropped << dropped
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        return cls(keys[starts], np.add.reduceat(costs, starts), dropped)

    def __add__(self, other: Self) -> Self:
        keys, costs = np.append(self.keys, other.keys), np.append(self.costs, other.costs)
        return self.of(keys, costs, max(self.dropped, other.dropped))


@dataclass(frozen=True)
class PassTotals:
    """What one pass finds, in units of money."""

    steps: Histogram
    exploration: int  # what the explored users' draws cost
    every_arm: int  # what giving every explorable arm to every eligible user would cost
    broken: int  # users whose scores are not finite

    def __add__(self, other: "PassTotals") -> "PassTotals":
        return PassTotals(*(getattr(self, name) + getattr(other, name) for name in vars(self)))


@dataclass(frozen=True)
class Round:
    limit: int  # the money at its start: no user's upgrade may cost more
    cutoff: int = 0
    undecided_until: int = LAST_KEY  # the keys from the cutoff to here are still undecided


@dataclass(frozen=True)
class Plan:
    """With no rounds, nobody gets an offer beyond exploration."""

    price_list: PriceList
    explore: float
    salt: int  # a new one explores other users
    total: float
    rounds: tuple[Round, ...] = ()

    @property
    def explorable(self) -> np.ndarray:
        """The arms that may be drawn. A draw that cannot be paid for has no true probability."""
        return np.flatnonzero(self.price_list.prices <= self.total)

    @property
    def unit(self) -> float:
        """A power of two, so that whole prices stay exact."""
        return math.ldexp(1, math.frexp(self.price_list.prices.max())[1] - 30)

    def scan(self, users: Candidates) -> PassTotals:
        """Looks at the undecided steps of the last round."""
        if broken := np.count_nonzero(~np.isfinite(users.gains + users.costs).all(axis=1)):
            return PassTotals(Histogram.of(*np.empty((2, 0), np.int64)), 0, 0, int(broken))
        explored, drawn = self._draw(users)
        units, (*settled, last) = self._units(users), self.rounds
        steps, keys = _keyed_steps(users, units, _choose(users, units, settled), last.limit)
        undecided = (
            (users.eligible & ~explored)[steps.user] & (last.cutoff <= keys) & (keys <= last.undecided_until)
        )
        return PassTotals(
            steps=Histogram.of(keys[undecided], steps.cost[undecided]),
            exploration=int(units[explored, drawn[explored]].sum()),
            every_arm=int(units[users.eligible][:, self.explorable].sum()),
            broken=0,
        )

    def assign(self, users: Candidates) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each user's arm, their overall probability of getting it, and whether it was drawn at random."""
        explored, drawn = self._draw(users)
        chosen = _choose(users, self._units(users), self.rounds)
        arm = np.where(explored, drawn, chosen)
        by_draw = self.explore / len(self.explorable) * np.isin(arm, self.explorable)
        propensity = (1 - self.explore) * (arm == chosen) + by_draw
        return arm, np.where(users.eligible, propensity, 1.0), explored

    def _draw(self, users: Candidates) -> tuple[np.ndarray, np.ndarray]:
        first = pd.util.hash_array(users.user_hash ^ np.uint64(self.salt))
        drawn = self.explorable[(pd.util.hash_array(first) % len(self.explorable)).astype(np.intp)]
        return users.eligible & ((first >> 11) / 2**53 < self.explore), drawn

    def _units(self, users: Candidates) -> np.ndarray:
        return np.asarray(np.ceil(users.costs / self.unit), np.int64)


def _choose(users: Candidates, units: np.ndarray, rounds: Sequence[Round]) -> np.ndarray:
    """Each user's arm after these rounds."""
    arm = np.zeros(len(units), np.intp)
    for each in rounds:
        steps, keys = _keyed_steps(users, units, arm, each.limit)
        taken = np.flatnonzero(users.eligible[steps.user] & (keys < each.cutoff))
        last = np.full(len(arm), -1)
        np.maximum.at(last, steps.user[taken], taken)
        arm = np.where(last < 0, arm, np.append(steps.target, 0)[last])
    return arm


def _keyed_steps(
    users: Candidates, units: np.ndarray, start: np.ndarray, limit: int
) -> tuple[Steps, np.ndarray]:
    """The steps up from each user's arm in `start`, and their keys."""
    affordable = units - units[np.arange(len(start)), start, None] <= limit
    steps = hull_steps(np.where(affordable & users.comparable, users.gains, -np.inf), units, start)
    spare = 31 - RATIO_BITS
    ratio = (steps.ratio.astype(np.float32).view(np.int32).astype(np.int64) + 2 ** (spare - 1)) >> spare
    user = (users.user_hash[steps.user] >> (64 - USER_BITS)).astype(np.int64)
    return steps, ((2**RATIO_BITS - 1 - ratio) << USER_BITS | user) << LEVEL_BITS | steps.level


def solve(plan: Plan, scan: Callable[[Plan], PassTotals], *, explore_only: bool = False) -> Plan:
    """Settles the plan's rounds. `scan` makes one pass: it adds up `Plan.scan` over all batches."""
    budget, choices = int(min(plan.total / plan.unit, LAST_KEY)), len(plan.explorable)
    plan = replace(plan, explore=plan.explore if choices > 1 else 0, rounds=(Round(budget),))
    found = scan(plan)
    if found.broken:
        raise DiscoError(f"The scores of {found.broken:,} users are not finite, so nothing was allocated.")
    while (cost := max(found.exploration, plan.explore * found.every_arm / choices)) > budget:
        plan = replace(plan, explore=plan.explore * budget / cost / 2)
        found = scan(plan)
    if explore_only:
        return replace(plan, rounds=())

    left = budget - found.exploration
    negligible = NEGLIGIBLE * left
    while True:
        plan, left = _settle_round(plan, found.steps, left, negligible, scan)
        took_all = plan.rounds[-1].cutoff == LAST_KEY
        too_little = left < max(negligible, plan.price_list.cheapest_step / plan.unit)
        # Costs that vary by user always leave some change, so the rounds are limited.
        if took_all or too_little or len(plan.rounds) > len(plan.price_list.arms):
            return plan
        plan = replace(plan, rounds=(*plan.rounds, Round(left)))
        found = scan(plan)


def _settle_round(
    plan: Plan, steps: Histogram, left: int, negligible: float, scan: Callable[[Plan], PassTotals]
) -> tuple[Plan, int]:
    """Moves the last round's cutoff up to the first step that does not fit. Also returns the money left."""
    *settled, last = plan.rounds
    while True:
        edge = int(np.searchsorted(steps.costs.cumsum(), left, side="right"))
        left -= int(steps.costs[:edge].sum())
        if edge == len(steps.keys):
            return replace(plan, rounds=(*settled, replace(last, cutoff=last.undecided_until))), left
        cutoff = int(steps.keys[edge])
        last = replace(last, cutoff=cutoff, undecided_until=cutoff + 2**steps.dropped - 1)
        plan = replace(plan, rounds=(*settled, last))
        if not steps.dropped or left < negligible:
            return plan, left
        steps = scan(plan).steps
