"""One arm for each user, for the most expected gain within a budget, without holding the population.

This is the greedy solution of the multiple-choice knapsack, with a radix selection in place of a sort. Each
step on a user's convex hull gets an integer key: its gain per cost, then the user's hash, then its level. A
round takes the steps below a cutoff. Each pass adds up costs by the keys' leading bits to narrow it.

A round ends at a step that does not fit. The next round spends what is left: it starts from the arms given so
far and leaves out those now too dear, so that it finds the cheaper offers that the first hulls skipped.

A step is ranked by its offer's gain and cost, but charged what the user's draws make it cost: nothing if they
are held back, and the random arm's cost if they explore.

Money is counted in whole units, with costs rounded up, so sums are exact in any order and never overspend.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from disco.allocation.convex_hull import PriceList, Steps, hull_steps
from disco.allocation.exploration import UNLISTED_SPEND, Draws, Exploration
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
    free: np.ndarray  # eligible, and not waiting for a cooldown or a window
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
    exploration: int  # what the draws cost that are given whoever is listed
    every_draw: int  # what a random arm for every free user would cost, on average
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
    exploration: Exploration
    total: float
    rounds: tuple[Round, ...] = ()

    @property
    def unit(self) -> float:
        """A power of two, so that whole prices stay exact."""
        return math.ldexp(1, math.frexp(self.price_list.prices.max())[1] - 30)

    def scan(self, users: Candidates) -> PassTotals:
        """Looks at the undecided steps of the last round."""
        if broken := np.count_nonzero(~np.isfinite(users.gains + users.costs).all(axis=1)):
            return PassTotals(Histogram.of(*np.empty((2, 0), np.int64)), 0, 0, int(broken))
        draws, units, (*settled, last) = self.draw(users), self._units(users), self.rounds
        steps, keys = _keyed_steps(users, units, _choose(users, units, settled), last.limit)
        before, after = (
            units[steps.user, draws.given(arm, steps.user)] for arm in (steps.source, steps.target)
        )
        undecided = users.free[steps.user] & (last.cutoff <= keys) & (keys <= last.undecided_until)
        return PassTotals(
            steps=Histogram.of(keys[undecided], (after - before)[undecided]),
            exploration=int(units[draws.if_unlisted, draws.arm[draws.if_unlisted]].sum()),
            every_draw=int((units[users.free] * self.exploration.chances).astype(np.int64).sum()),
            broken=0,
        )

    def choose(self, users: Candidates) -> np.ndarray:
        """The policy's arm for each user, which their draws may overrule."""
        return _choose(users, self._units(users), self.rounds)

    def draw(self, users: Candidates) -> Draws:
        return self.exploration.draw(users.user_hash, users.free)

    def _units(self, users: Candidates) -> np.ndarray:
        return np.asarray(np.ceil(users.costs / self.unit), np.int64)


def _choose(users: Candidates, units: np.ndarray, rounds: Sequence[Round]) -> np.ndarray:
    """Each user's arm after these rounds."""
    arm = np.zeros(len(units), np.intp)
    for each in rounds:
        steps, keys = _keyed_steps(users, units, arm, each.limit)
        taken = np.flatnonzero(users.free[steps.user] & (keys < each.cutoff))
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
    budget = int(min(plan.total / plan.unit, LAST_KEY))
    plan = replace(plan, rounds=(Round(budget),))
    found = scan(plan)
    if found.broken:
        raise DiscoError(f"The scores of {found.broken:,} users are not finite, so nothing was allocated.")
    # With nobody listed, the unlisted users get all of exploration's share.
    allowance = budget * plan.exploration.unlisted_spend / (UNLISTED_SPEND if explore_only else 1)
    rate = min(plan.exploration.unlisted, allowance / found.every_draw if found.every_draw else 1)
    while rate < plan.exploration.unlisted or found.exploration > budget:
        rate = rate if rate < plan.exploration.unlisted else rate / 2
        plan = replace(plan, exploration=replace(plan.exploration, unlisted=rate))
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
