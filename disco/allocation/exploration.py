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
UNLISTED_SPEND = 0.5  # times `explore`: the share of each limit for random offers to unlisted users
DRAWN_SEATS = 0.5  # the most of an offer's `max_users` that draws would take if every user were listed


class Draws(NamedTuple):
    """Each user's luck. It is settled before the policy is, and does not depend on it."""

    arm: np.ndarray  # the random arm
    if_listed: np.ndarray  # they get it if they are listed
    if_unlisted: np.ndarray  # and even if they are not
    held_back: np.ndarray

    def given(self, chosen: np.ndarray, user: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The arm that each `user` gets if the policy chooses `chosen` for them."""
        return np.where(self.explored(chosen, user), self.arm[user], chosen * ~self.held_back[user])

    def explored(self, chosen: np.ndarray, user: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.where(chosen > 0, self.if_listed[user], self.if_unlisted[user])


@dataclass(frozen=True)
class Exploration:
    share: float  # `explore`, doubled while there is a new offer
    new: np.ndarray  # the offers that are not measured yet. Together they get as many draws as the rest
    salt: int  # a new one draws other users
    # `within` sets these.
    chances: np.ndarray  # of each arm, for a user who gets a random one
    listed: float = 0
    unlisted: np.ndarray = field(default_factory=lambda: np.zeros(1))  # for each group; at most `listed`
    hold_back: float = 0

    @classmethod
    def of(cls, explore: float, new: np.ndarray, salt: int = 0) -> Self:
        return cls(explore, new, salt, chances=np.eye(len(new))[0])

    def within(self, limits: Limits, by_arm: np.ndarray, users: int, *, explore_only: bool) -> Self:
        """With rates that keep to their share of each limit. `by_arm` is the usage of all free `users`."""
        price = by_arm[:, 0] / max(users, 1)
        seats = np.full(len(price), np.inf)
        seats[[*limits.capped]] = limits.amounts[limits.shared - len(limits.capped) : limits.shared]
        explorable = (price.round(9) <= limits.amounts[0]) & (seats > 0)  # others have no true probability
        if not self.share or explorable.sum() < 2:
            return replace(self, unlisted=np.zeros(limits.groups))
        new, weights, share = self.new & explorable, 1.0 * explorable, self.share
        if new.any():
            weights[new] = max(1, weights[~new].sum() / new.sum())
            share = min(2 * share, 1)
        chances = weights / weights.sum()
        # Fewer draws where a random arm costs more than the cheapest offer, so that they keep to their share.
        odds = share * (min(1, price[price > 0].min() / (chances @ price)) if chances @ price else 1)
        rate = round(odds / (odds + 1 - share), 12)  # rounding in the sums must not reach the propensities
        chances = np.minimum(chances, DRAWN_SEATS * seats / max(rate * users, 1e-9))
        chances[0] += 1 - chances.sum()
        # With nobody listed, the unlisted users get all of exploration's share.
        allowance = share * (1 if explore_only else UNLISTED_SPEND) * limits.amounts.clip(min=0)
        drawn = rate * chances @ by_arm
        kept = np.divide(allowance, drawn, out=np.ones(len(drawn)), where=drawn > allowance)
        unlisted = np.full(limits.groups, rate)
        drawing = replace(self, chances=chances, listed=rate, unlisted=unlisted, hold_back=HOLD_BACK)
        return drawing.thinned(limits, kept)

    def thinned(self, limits: Limits, kept: np.ndarray) -> Self:
        """For each limit, keeps only this share of the unlisted users' draws that count against it."""
        return replace(
            self, unlisted=self.unlisted * np.minimum(kept[: limits.shared].min(), kept[limits.shared :])
        )

    @property
    def following(self) -> float:
        """The share of listed users who get the policy's offer without a draw."""
        return (1 - self.listed) * (1 - self.hold_back)

    def expected(self, usage: np.ndarray, group: np.ndarray) -> np.ndarray:
        """What listing a user for each arm adds to their `usage` (users, arms, places), on average."""
        more_draws = (self.listed - self.unlisted[group])[:, None] * np.einsum(
            "a,uap->up", self.chances, usage
        )
        expected = self.following * usage
        expected[:, 1:] += more_draws[:, None]
        return np.asarray(expected)

    def draw(self, user_hash: np.ndarray, free: np.ndarray, group: np.ndarray) -> Draws:
        first = pd.util.hash_array(user_hash ^ np.uint64(self.salt))
        second = pd.util.hash_array(first)
        explore, which, hold = map(_fraction, (first, second, pd.util.hash_array(second)))
        possible = np.flatnonzero(self.chances)
        return Draws(
            arm=possible[np.searchsorted(self.chances[possible].cumsum()[:-1], which, side="right")],
            if_listed=free & (explore < self.listed),
            if_unlisted=free & (explore < self.unlisted[group]),
            held_back=free & (hold < self.hold_back),
        )

    def propensity(self, draws: Draws, chosen: np.ndarray) -> np.ndarray:
        arm = draws.given(chosen)
        by_policy = np.where(arm == chosen, 1 - self.hold_back, self.hold_back * (arm == 0))
        listed = self.listed * self.chances[arm] + (1 - self.listed) * by_policy
        return np.where(chosen > 0, listed, np.where(draws.if_unlisted, self.chances[arm], 1.0))


def uniform(user_hash: np.ndarray, salt: int) -> np.ndarray:
    """A number from 0 to 1 that is the same on every night."""
    return _fraction(pd.util.hash_array(~user_hash.ravel() ^ np.uint64(salt << 32))).reshape(user_hash.shape)


def _fraction(bits: np.ndarray) -> np.ndarray:
    return np.asarray((bits >> 11) / 2**53)
