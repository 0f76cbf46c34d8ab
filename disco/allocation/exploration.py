"""The list as an experiment: who is randomised, to which arm, and with what probability.

A user is listed if the policy gives them an offer. With s, q and h the three rates of `Exploration`:

    listed      a random arm with probability s; otherwise the control with probability h, or else the offer
    unlisted    a random arm with probability q; otherwise the control

Every listed user is learned from, so their propensity is their overall probability of the arm. An unlisted
user is learned from only if they drew a random arm, so their propensity is that of the arm given the draw.
Everyone else has propensity 1, and may be listed tomorrow.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from disco.allocation.convex_hull import PriceList

# The control costs nothing, and the money that it saves goes to the next users in line.
HOLD_BACK = 0.1
UNLISTED_SPEND = 0.5  # times `explore`: the share of the budget for random offers to unlisted users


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
    chances: np.ndarray  # of each arm on the price list, for a user who gets a random one
    listed: float
    unlisted: float  # at most `listed`, so that listing a user never saves money
    hold_back: float
    unlisted_spend: float  # the share of the budget that `unlisted` may cost
    salt: int  # a new one draws other users

    @classmethod
    def of(cls, price_list: PriceList, new: np.ndarray, explore: float, total: float, salt: int) -> Self:
        """`new` marks the offers that are not measured yet. Together they get as many draws as the rest."""
        explorable = price_list.prices <= total  # a draw that cannot be paid for has no true probability
        if not explore or explorable.sum() < 2:
            return cls(explorable / explorable.sum(), 0, 0, 0, 0, salt)
        new, weights = new & explorable, 1.0 * explorable
        if new.any():
            weights[new] = max(1, weights[~new].sum() / new.sum())
            explore = min(2 * explore, 1)
        chances = weights / weights.sum()
        # Fewer draws where a random arm costs more than the cheapest offer, so that they keep to their share.
        price, priced = chances @ price_list.prices, price_list.prices[price_list.prices > 0]
        odds = explore * (min(1, priced.min() / price) if price else 1)
        rate = odds / (odds + 1 - explore)
        return cls(chances, rate, rate, HOLD_BACK, UNLISTED_SPEND * explore, salt)

    def draw(self, user_hash: np.ndarray, free: np.ndarray) -> Draws:
        first = pd.util.hash_array(user_hash ^ np.uint64(self.salt))
        second = pd.util.hash_array(first)
        explore, which, hold = ((bits >> 11) / 2**53 for bits in (first, second, pd.util.hash_array(second)))
        possible = np.flatnonzero(self.chances)
        return Draws(
            arm=possible[np.searchsorted(self.chances[possible].cumsum()[:-1], which, side="right")],
            if_listed=free & (explore < self.listed),
            if_unlisted=free & (explore < self.unlisted),
            held_back=free & (hold < self.hold_back),
        )

    def propensity(self, draws: Draws, chosen: np.ndarray) -> np.ndarray:
        arm = draws.given(chosen)
        by_policy = np.where(arm == chosen, 1 - self.hold_back, self.hold_back * (arm == 0))
        listed = self.listed * self.chances[arm] + (1 - self.listed) * by_policy
        return np.where(chosen > 0, listed, np.where(draws.if_unlisted, self.chances[arm], 1.0))
