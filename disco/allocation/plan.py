"""One arm for each user, for the most expected gain within all limits, without holding the population.

Each limit has a price, and each user gets the arm whose gain most exceeds the price of what it uses. That is
the optimum of the linear programme. A pass over the users adds up their usage at the current prices, and
brings back a sample of those near the edge, from which `prices.py` finds better ones. Once only sampled users
would change, the search ends and `rounding.py` settles them one by one.

Usage is rounded up to multiples of a power of two, so sums are exact in any order and never pass a limit.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import numpy as np
import pandas as pd

from disco.allocation.exploration import Draws, Exploration, uniform
from disco.allocation.limits import Candidates, Limits, config_key
from disco.allocation.options import FARTHEST, Options, sample_sizes
from disco.allocation.prices import find_prices
from disco.allocation.rounding import whole_users
from disco.errors import ConfigError, DiscoError

SAMPLE_CELLS = 300_000  # users times arms, that a pass brings back
GROUP_SAMPLE = 200  # users of each group, at least
PASSES = 8
GAIN_BITS = 12  # gains within 0.025% are tied, so that rounding in the scores decides nothing
TIE_BREAK = 1e-4  # of a gain
NO_GAIN = 1e-12  # what an offer that gains nothing counts as losing, so that its ties can be broken too
SUM_BITS = 44


class Scan(Protocol):
    def __call__[Sums](self, summarise: Callable[[Candidates], Sums], /) -> Sums:
        """One pass: the sum of the function over all batches of users."""


@dataclass(frozen=True)
class Census:
    free: np.ndarray  # users in each group
    by_arm: np.ndarray  # (arms, limits): the usage if every free user got the arm
    size: np.ndarray  # (places,): no sum of usage is larger
    broken: int  # users whose scores are not finite

    def __add__(self, other: Census) -> Census:
        return Census(*(getattr(self, name) + getattr(other, name) for name in vars(self)))


@dataclass(frozen=True)
class Survey:
    drawn: np.ndarray  # the usage of the draws that are given whoever is listed
    listed: np.ndarray  # what the policy adds to that
    near_edge: list[Options]

    def __add__(self, other: Survey) -> Survey:
        return Survey(*(getattr(self, name) + getattr(other, name) for name in vars(self)))


@dataclass(frozen=True)
class Plan:
    limits: Limits
    exploration: Exploration
    units: np.ndarray  # (places,)
    prices: np.ndarray
    lists: bool = True  # if not, nobody gets an offer beyond exploration
    # Sampled users have their arms by hash. The others choose by the prices of the last pass.
    settled: pd.Series = field(default_factory=lambda: pd.Series(index=np.empty(0, np.uint64), dtype=np.intp))
    pass_prices: np.ndarray | None = None

    def choose(self, users: Candidates) -> np.ndarray:
        """The policy's arm for each user, which their draws may overrule."""
        arms = self.options(users).best(self.prices if self.pass_prices is None else self.pass_prices)
        place = self.settled.index.get_indexer(pd.Index(users.user_hash))
        arms[place >= 0] = self.settled.to_numpy()[place[place >= 0]]
        return arms

    def draw(self, users: Candidates) -> Draws:
        return self.exploration.draw(users.user_hash, users.free, users.group)

    def options(self, users: Candidates) -> Options:
        usage, draws, limits = self._usage(users), self.draw(users), self.limits
        arms = np.arange(usage.shape[1])
        charged = _at_arms(usage, draws.given(arms[:, None]))
        value = users.net_gains(limits.min_return)
        # An offer that gains nothing may still be worth the room that it makes under a guardrail.
        worthwhile = (value > 0) | (limits.min_return is None) & (users.guardrails < 0).any(axis=2)
        affordable = users.costs <= np.minimum(
            limits.amounts[0], limits.amounts[limits.shared + users.group, None]
        )
        allowed = worthwhile & affordable & users.comparable & users.free[:, None] & self.lists
        return Options(
            user_hash=users.user_hash,
            group=users.group,
            value=np.where(allowed | (arms == 0), _untied(value, users), -np.inf),
            plain=usage,
            expected=self.exploration.expected(usage, users.group),
            charged=charged - charged[:, :1],
            lot=uniform(users.user_hash, salt=0),
            weight=np.ones(len(usage)),
        )

    def survey(self, users: Candidates, reach: np.ndarray, scarce: np.ndarray) -> Survey:
        options, draws = self.options(users), self.draw(users)
        drawn = options.plain[np.arange(len(options)), draws.arm * draws.if_unlisted]
        options = options.take(np.flatnonzero(np.isfinite(options.value[:, 1:]).any(axis=1)))
        arms = options.best(self.prices)
        wanted = (options.takes(arms) & scarce[self.limits.places(options.group)]).any(axis=1)
        return Survey(
            drawn=self.limits.add_up(drawn, users.group),
            listed=options.used(arms, self.limits),
            near_edge=[options.near_edge(options.distance(self.prices) * ~wanted, reach)],
        )

    def surplus(self, users: Candidates) -> np.ndarray:
        """The gain beyond `min_return` of what the unlisted users get, and of what the listed ones get."""
        chosen = self.choose(users)
        given = np.arange(len(chosen)), self.draw(users).given(chosen)
        return np.bincount(chosen > 0, users.net_gains(self.limits.min_return)[given], 2)

    def _usage(self, users: Candidates) -> np.ndarray:
        return np.asarray(np.ceil(self.limits.usage(users) / self.units) * self.units)


def solve(limits: Limits, exploration: Exploration, scan: Scan, *, explore_only: bool = False) -> Plan:
    census = scan(partial(_census, limits=limits))
    if census.broken:
        raise DiscoError(f"The scores of {census.broken:,} users are not finite, so nothing was allocated.")
    exploration = exploration.within(limits, census.by_arm, census.free.sum(), explore_only=explore_only)
    units = np.ldexp(1.0, np.frexp(census.size)[1] - SUM_BITS)
    while True:
        opening = Plan(limits, exploration, units, np.zeros(len(limits.amounts)), lists=not explore_only)
        plan = _settle(opening, census, scan)
        if not (limits.min_return and plan.lists and plan.exploration.listed.any()):
            return plan
        # The list as a whole must meet `min_return`, so draws may lose only what the policy has to spare.
        of_unlisted, of_listed = scan(plan.surplus)
        if of_unlisted + of_listed >= 0:
            return plan
        kept = np.full(len(limits.amounts), of_listed / -of_unlisted / 2 if of_listed > 0 else 0)
        exploration = plan.exploration.thinned(limits, kept)
        if of_listed < 0:  # too thin a margin for any draw
            exploration = replace(exploration, listed=exploration.unlisted, hold_back=exploration.unlisted)


def _settle(plan: Plan, census: Census, scan: Scan) -> Plan:
    limits, sizes = plan.limits, sample_sizes(census.free, SAMPLE_CELLS // len(census.by_arm), GROUP_SAMPLE)
    # With no prices, every user is at a distance of 1.
    reach = np.where(census.free > sizes, sizes / census.free.clip(min=1), FARTHEST)
    scarce = np.zeros(len(limits.amounts), bool)
    for passes_left in reversed(range(PASSES)):
        plan, found = _survey(plan, reach, scarce, scan)
        users, left = Options.joined(found.near_edge), limits.amounts - found.drawn - found.listed
        arms, alone = users.best(plan.prices), replace(users, weight=np.ones(len(users)))
        room = left + alone.used(arms, limits)
        prices = find_prices(users, limits, left + users.used(arms, limits), plan.prices)
        new_arms, unsampled_overrun = users.best(prices), (room < 0) & (limits.amounts >= 0)
        # Those who stand for others show that users outside the sample would change too.
        if not passes_left or not (unsampled_overrun.any() or (users.weight[new_arms != arms] > 1).any()):
            break
        plan = replace(plan, prices=prices)
        reach = users.reach(users.distance(prices), sizes, most=users.weight)
        # A sample can miss the few who take up a small limit, so the next pass brings all of them.
        takers = limits.add_up(users.takes(new_arms) * users.weight[:, None], users.group)
        scarce = (scarce | unsampled_overrun) & (takers < sizes.sum() / len(takers))

    prices = prices if (users.weight == 1).all() else find_prices(alone, limits, room, prices)
    settled = whole_users(alone, limits, room, prices)
    if plan.lists and (left := room - alone.used(settled, limits)).min() < 0:
        raise _unmet(limits, left)
    changed = pd.Series(settled, users.user_hash)[settled != arms]
    return replace(plan, prices=prices, pass_prices=plan.prices, settled=changed)


def _census(users: Candidates, limits: Limits) -> Census:
    usage = limits.usage(users)
    broken = ~np.isfinite(users.gains + usage.sum(axis=2)).all(axis=1)
    usage, group = usage[users.free], users.group[users.free]
    return Census(
        free=np.bincount(group, minlength=limits.groups),
        by_arm=np.array([limits.add_up(of_arm, group) for of_arm in usage.swapaxes(0, 1)]),
        size=np.abs(usage).sum(axis=(0, 1)),
        broken=int(broken.sum()),
    )


def _survey(plan: Plan, reach: np.ndarray, scarce: np.ndarray, scan: Scan) -> tuple[Plan, Survey]:
    """Draws fewer users for as long as the draws alone, by bad luck, pass a limit."""
    while True:
        found = scan(partial(plan.survey, reach=reach, scarce=scarce))
        over = found.drawn > plan.limits.amounts.clip(min=0)
        if not over.any():
            return plan, found
        plan = replace(plan, exploration=plan.exploration.thinned(plan.limits, np.where(over, 0.5, 1)))


def _at_arms(usage: np.ndarray, arms: np.ndarray) -> np.ndarray:
    """`usage[user, arms[:, user]]` for each user, in columns like `usage` itself."""
    positions = arms * len(usage) + np.arange(len(usage))
    return np.asarray(usage.T.reshape(usage.shape[2], -1).take(positions, axis=1).T)


def _untied(value: np.ndarray, users: Candidates) -> np.ndarray:
    """Ties go to the cheaper arm, and among users by their ids, the same way on every night."""
    fraction, exponent = np.frexp(value)
    rounded = np.ldexp(np.round(fraction * 2**GAIN_BITS), exponent - GAIN_BITS)
    arms = np.arange(value.shape[1], dtype=np.uint64)
    dearness = np.empty_like(value)
    np.put_along_axis(dearness, users.costs.argsort(axis=1, kind="stable"), arms, axis=1)
    nudge = (uniform(users.user_hash + arms[:, None], salt=1).T - dearness) * TIE_BREAK / len(arms)
    return np.asarray(rounded + np.abs(rounded) * nudge - NO_GAIN * (value == 0) * (arms > 0) * (1 - nudge))


def _unmet(limits: Limits, left: np.ndarray) -> ConfigError:
    """The empty list meets every limit but a guardrail below zero, so one of those is the cause."""
    wanted = (
        f"budget.{config_key(limits.kinds[at], limits.names[at])} = {limits.amounts[at]:g}"
        for at in np.flatnonzero(limits.amounts < 0 if (limits.amounts < 0).any() else left < 0)
    )
    return ConfigError(
        f"No list within a total of {limits.amounts[0]:,.10g} and the other limits is expected to meet "
        f"{' and '.join(wanted)}. Ask for less of a fall, or loosen the others."
    )
