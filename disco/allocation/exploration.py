"""The list as an experiment: who is randomised, to which arm, and with what probability.

A user is listed if the policy gives them an offer. With s, q and h the three rates of `Exploration`:

    listed      a random arm with probability s; otherwise the control with probability h, or else the offer
    unlisted    a random arm with probability q; otherwise the control

Every listed user is learned from, so their propensity is their overall probability of the arm. An unlisted
user is learned from only if they drew a random arm, so their propensity is that of the arm given the draw.
Everyone else has propensity 1, and may be listed tomorrow.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from disco.allocation.limits import Limits

# The control costs nothing, and the money that it saves goes to the next users in line.
HOLD_BACK = 0.1
UNLISTED_SPEND = 0.5  # times `explore`: the share of each total for random offers to unlisted users
# The most of a cap or a guardrail that draws would take if all were listed: of a new offer, and of others.
DRAWN_SHARES = 0.8, 0.2
# In offers. A group with a smaller total is not randomised: a dear draw would push its user off the list, and
# so be rarer than its propensity says.
SMALL_GROUP = 30


class Draws(NamedTuple):
    """Each user's luck. It is settled before the policy is, and does not depend on it."""

    arm: np.ndarray  # the random arm
    if_listed: np.ndarray  # they get it if they are listed
    if_unlisted: np.ndarray  # and even if they are not
    held_back: np.ndarray

    def given(self, chosen: np.ndarray) -> np.ndarray:
        """The arm that each user gets if the policy chooses `chosen` for them. Users are on the last axis."""
        return np.where(self.explored(chosen), self.arm, chosen * ~self.held_back)

    def explored(self, chosen: np.ndarray) -> np.ndarray:
        return np.where(chosen > 0, self.if_listed, self.if_unlisted)


@dataclass(frozen=True)
class Exploration:
    share: float  # `explore`
    new: np.ndarray  # the offers that are not measured yet. Together they get as many draws as the rest
    prices: np.ndarray  # NaN where the cost is learned
    salt: int = 0  # a new one draws other users
    # `within` sets these. The three rates are by group.
    chances: np.ndarray = field(default_factory=lambda: np.ones(1))  # of each arm, for a user who is drawn
    listed: np.ndarray = field(default_factory=lambda: np.zeros(1))
    unlisted: np.ndarray = field(default_factory=lambda: np.zeros(1))  # at most `listed`
    hold_back: np.ndarray = field(default_factory=lambda: np.zeros(1))

    @classmethod
    def none(cls, arms: int) -> Self:
        return cls(0, np.zeros(arms, bool), np.zeros(arms))

    def within(self, limits: Limits, by_arm: np.ndarray, users: int, *, explore_only: bool) -> Self:
        """With rates that keep to their share of each limit. `by_arm` is the usage of all free `users`."""
        price = np.where(np.isnan(self.prices), (by_arm[:, 0] / max(users, 1)).round(9), self.prices)
        others, room = by_arm[:, 1 : limits.shared], limits.amounts.clip(min=0)
        # The most that each arm's draws may be of all users. A draw that cannot be given has no probability.
        shares = np.where(self.new, *DRAWN_SHARES)[:, None] / (others > 0).sum(axis=0).clip(min=1)
        most = np.divide(
            shares * room[1 : limits.shared], others, out=np.ones(others.shape), where=others > 0
        )
        most = most.min(axis=1, initial=1).round(12) * (price <= room[0])
        never = np.zeros(limits.groups)
        if not self.share or np.count_nonzero(most) < 2:
            return replace(self, chances=np.eye(len(price))[0], listed=never, unlisted=never, hold_back=never)
        new, weights, share = self.new & (most > 0), 1.0 * (most > 0), self.share
        if new.any():
            weights[new] = max(1, weights[~new].sum() / new.sum())
            share = min(2 * share, 1)
        chances = weights / weights.sum()
        # Fewer draws where a random arm costs more than the cheapest offer, so that they keep to their share.
        odds = share * (min(1, price[price > 0].min() / (chances @ price)) if chances @ price else 1)
        rate = odds / (odds + 1 - share)
        chances = np.minimum(chances, most / rate)
        chances[0] += 1 - chances.sum()
        # With nobody listed, the unlisted users get all of exploration's share.
        allowance, drawn = share * (1 if explore_only else UNLISTED_SPEND) * room, rate * chances @ by_arm
        kept = np.divide(allowance, drawn, out=np.ones(len(drawn)), where=drawn > allowance)
        kept[1 : limits.shared] = 1  # the chances have seen to these
        large = room[limits.shared :] >= SMALL_GROUP * price[chances > 0].max()
        drawing = replace(
            self, chances=chances, listed=rate * large, unlisted=rate * large, hold_back=HOLD_BACK * large
        )
        return drawing.thinned(limits, kept)

    def thinned(self, limits: Limits, kept: np.ndarray) -> Self:
        """For each limit, keeps only this share of the unlisted users' draws that count against it."""
        return replace(
            self, unlisted=self.unlisted * np.minimum(kept[: limits.shared].min(), kept[limits.shared :])
        )

    @property
    def following(self) -> float:
        """The share of listed users who get the policy's offer without a draw."""
        return float((1 - self.listed.max()) * (1 - self.hold_back.max()))

    def expected(self, usage: np.ndarray, group: np.ndarray) -> np.ndarray:
        """What listing a user for each arm adds to their `usage` (users, arms, places), on average."""
        more_draws = (self.listed - self.unlisted)[group, None] * np.einsum("a,uap->up", self.chances, usage)
        expected = ((1 - self.listed) * (1 - self.hold_back))[group, None, None] * usage
        expected[:, 1:] += more_draws[:, None]
        return np.asarray(expected)

    def draw(self, user_hash: np.ndarray, free: np.ndarray, group: np.ndarray) -> Draws:
        first = pd.util.hash_array(user_hash ^ np.uint64(self.salt))
        second = pd.util.hash_array(first)
        explore, which, hold = map(_fraction, (first, second, pd.util.hash_array(second)))
        possible = np.flatnonzero(self.chances)
        return Draws(
            arm=possible[np.searchsorted(self.chances[possible].cumsum()[:-1], which, side="right")],
            if_listed=free & (explore < self.listed[group]),
            if_unlisted=free & (explore < self.unlisted[group]),
            held_back=free & (hold < self.hold_back[group]),
        )

    def propensity(self, draws: Draws, chosen: np.ndarray, group: np.ndarray) -> np.ndarray:
        arm = draws.given(chosen)
        by_policy = np.where(arm == chosen, 1 - self.hold_back[group], self.hold_back[group] * (arm == 0))
        listed = self.listed[group] * self.chances[arm] + (1 - self.listed[group]) * by_policy
        unlisted = np.where(draws.if_unlisted, self.chances[arm], 1.0)
        return np.asarray(np.where(chosen > 0, listed, unlisted))


def uniform(user_hash: np.ndarray, salt: int) -> np.ndarray:
    """A number from 0 to 1 that is the same on every night."""
    return _fraction(pd.util.hash_array(~user_hash.ravel() ^ np.uint64(salt << 32))).reshape(user_hash.shape)


def _fraction(bits: np.ndarray) -> np.ndarray:
    return np.asarray((bits >> 11) / 2**53)
