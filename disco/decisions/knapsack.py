"""One arm for each user, for the most expected gain within a budget, without holding the population.

Every step up a user's ladder gets an integer key: first its gain per cost, then the user's hash, then its
rung. A plan takes the steps whose keys lie below a cutoff. A pass over the users adds up their costs by the
keys' leading bits, and the next pass looks closer at where the money runs out.

Money is counted in whole units, with costs rounded up, so sums are exact in any order and never overspend.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from disco.decisions.steps import Menu, Steps, climb
from disco.errors import DiscoError

USER_BITS, RUNG_BITS = 36, 7
RATIO_BITS = 20  # of a float32: ratios within 0.025% are tied, so rounding in the scores decides nothing
LAST_KEY = 2**63 - 1
BINS = 2**16
CLOSER_LOOK = 16  # bins from the edge on, so that there are later steps to spend the change on
NEGLIGIBLE = 1e-5  # of the budget: not worth another pass


@dataclass(frozen=True)
class Candidates:
    """A batch of users. Columns follow the menu's arms."""

    user_hash: np.ndarray  # uint64
    eligible: np.ndarray
    gains: np.ndarray
    costs: np.ndarray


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
class Survey:
    """What one pass finds, in units of money."""

    steps: Histogram
    exploration: int  # what the explored users' draws cost
    every_arm: int  # what giving every arm to every eligible user would cost
    broken: int  # users whose scores are not finite

    def __add__(self, other: "Survey") -> "Survey":
        return Survey(*(getattr(self, name) + getattr(other, name) for name in vars(self)))


@dataclass(frozen=True)
class Plan:
    menu: Menu
    explore: float
    salt: int  # a new one explores other users
    cutoff: int = 0
    horizon: int = LAST_KEY  # the keys from the cutoff to here are still undecided
    extras: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # taken, past the cutoff

    @property
    def unit(self) -> float:
        """A power of two, so that whole prices stay exact."""
        return math.ldexp(1, math.frexp(self.menu.prices.max())[1] - 30)

    def survey(self, users: Candidates) -> Survey:
        if broken := np.count_nonzero(~np.isfinite(users.gains + users.costs).all(axis=1)):
            return Survey(Histogram.of(self.extras[:0], self.extras[:0]), 0, 0, int(broken))
        explored, drawn = self._draw(users)
        units, steps, keys = self._climb(users)
        undecided = (users.eligible & ~explored)[steps.user] & (self.cutoff <= keys) & (keys <= self.horizon)
        return Survey(
            steps=Histogram.of(keys[undecided], steps.cost[undecided]),
            exploration=int(units[explored, drawn[explored]].sum()),
            every_arm=int(units[users.eligible].sum()),
            broken=0,
        )

    def assign(self, users: Candidates) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each user's arm, their overall probability of getting it, and whether it was drawn at random."""
        explored, drawn = self._draw(users)
        _, steps, keys = self._climb(users)
        taken = np.flatnonzero(
            users.eligible[steps.user] & ((keys < self.cutoff) | np.isin(keys, self.extras))
        )
        last = np.full(len(drawn), -1)
        np.maximum.at(last, steps.user[taken], taken)
        chosen = np.append(steps.target, 0)[last]
        arm = np.where(explored, drawn, chosen)
        propensity = (1 - self.explore) * (arm == chosen) + self.explore / len(self.menu.arms)
        return arm, np.where(users.eligible, propensity, 1.0), explored

    def _draw(self, users: Candidates) -> tuple[np.ndarray, np.ndarray]:
        first = pd.util.hash_array(users.user_hash ^ np.uint64(self.salt))
        drawn = pd.util.hash_array(first) % len(self.menu.arms)
        return users.eligible & ((first >> 11) / 2**53 < self.explore), drawn.astype(np.intp)

    def _climb(self, users: Candidates) -> tuple[np.ndarray, Steps, np.ndarray]:
        units = np.ceil(users.costs / self.unit).astype(np.int64)
        steps = climb(users.gains, units)
        spare = 31 - RATIO_BITS
        ratio = (steps.ratio.astype(np.float32).view(np.int32).astype(np.int64) + 2 ** (spare - 1)) >> spare
        user = (users.user_hash[steps.user] >> (64 - USER_BITS)).astype(np.int64)
        return units, steps, ((2**RATIO_BITS - 1 - ratio) << USER_BITS | user) << RUNG_BITS | steps.rung


def solve(plan: Plan, total: float, survey: Callable[[Plan], Survey]) -> Plan:
    """Settles the plan's cutoff. `survey` makes one pass: it adds up `Plan.survey` over all batches."""
    budget = int(min(total / plan.unit, LAST_KEY))
    if len(plan.menu.arms) == 1 or total < plan.menu.prices.max():
        plan = replace(plan, explore=0)  # a draw that cannot be paid for has no true probability
    found = survey(plan)
    if found.broken:
        raise DiscoError(f"The scores of {found.broken:,} users are not finite, so nothing was allocated.")
    while (cost := max(found.exploration, plan.explore * found.every_arm / len(plan.menu.arms))) > budget:
        plan = replace(plan, explore=plan.explore * budget / cost / 2)
        found = survey(plan)

    left = available = budget - found.exploration
    while True:
        steps = found.steps
        edge = int(np.searchsorted(steps.costs.cumsum(), left, side="right"))
        if edge == len(steps.keys):
            return replace(plan, cutoff=plan.horizon)
        left -= int(steps.costs[:edge].sum())
        cutoff = int(steps.keys[edge])
        if not steps.dropped:
            return replace(plan, cutoff=cutoff, extras=_fill(steps.keys[edge:], steps.costs[edge:], left))
        last = int(steps.keys[edge : edge + CLOSER_LOOK][-1])
        plan = replace(plan, cutoff=cutoff, horizon=last + 2**steps.dropped - 1)
        if left < NEGLIGIBLE * available:
            return plan
        found = survey(plan)


def _fill(keys: np.ndarray, costs: np.ndarray, left: int) -> np.ndarray:
    """Spends what is left, once a step does not fit, on later steps that do."""
    taken, stopped = [], set()
    for key, cost in zip(keys.tolist(), costs.tolist(), strict=True):
        user = (key >> RUNG_BITS) % 2**USER_BITS
        if cost <= left and user not in stopped:
            taken.append(key)
            left -= cost
        else:
            stopped.add(user)
    return np.array(taken, np.int64)
