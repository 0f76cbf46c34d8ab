"""Each user's steps along the upper convex hull of their offers' (cost, gain) points.

Taking all users' steps in order of gain per unit of cost solves the linear relaxation of the
multiple-choice knapsack, at every budget at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from disco.config.decisions import Budget


@dataclass(frozen=True)
class PriceList:
    """The arms that can be given, the control first."""

    arms: tuple[str, ...]
    prices: np.ndarray
    on_outcome: np.ndarray

    @classmethod
    def of(cls, arms: Sequence[str], budget: Budget | None) -> Self:
        """Without a budget every offer costs 1, so that spend is the share of users who get one."""
        control, *offers = arms
        budget = budget or Budget(total=0, cost=dict.fromkeys(offers, 1))
        offers = [offer for offer in offers if offer in budget.cost and offer not in budget.withdrawn]
        return cls(
            arms=(control, *offers),
            prices=np.array([0.0, *(budget.cost[offer] for offer in offers)]),
            on_outcome=np.array([False, *(offer in budget.paid_on_outcome for offer in offers)]),
        )

    @property
    def cheapest_step(self) -> float:
        """No move to a dearer arm costs less than this."""
        return 0.0 if self.on_outcome.any() else float(np.diff(np.unique(self.prices)).min(initial=np.inf))

    def costs(self, outcomes: np.ndarray) -> np.ndarray:
        """An offer paid on the outcome is also paid to those who would have come anyway."""
        return np.asarray(self.prices * np.where(self.on_outcome, outcomes.clip(0, 1), 1))


@dataclass(frozen=True)
class Steps:
    """Lower levels come first, and a user's `ratio` never rises from one level to the next."""

    user: np.ndarray
    level: np.ndarray
    source: np.ndarray
    target: np.ndarray
    cost: np.ndarray
    ratio: np.ndarray  # infinite for a step that is free


def hull_steps(gains: np.ndarray, costs: np.ndarray, start: np.ndarray | None = None) -> Steps:
    """Walks the upper convex hull of each user's (cost, gain) points, from their arm in `start`.

    `gains` and `costs` are (users, arms). By default everyone starts at the control, in column 0. A step
    that gains nothing is never taken.
    """
    user = np.arange(len(gains))
    arm, ceiling = np.zeros_like(user) if start is None else start, np.full(len(user), np.inf)
    levels = []
    for level in range(gains.shape[1]):
        extra_gain = gains[user] - gains[user, arm, None]
        extra_cost = costs[user] - costs[user, arm, None]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            ratios = np.where((extra_gain > 0) & (extra_cost >= 0), extra_gain / extra_cost, -1)
        target = ratios.argmax(axis=1)
        best = np.arange(len(user)), target
        gains_more = ratios[best] > 0
        user, source, arm = user[gains_more], arm[gains_more], target[gains_more]
        ceiling = np.minimum(ceiling, ratios[best])[gains_more]
        levels.append((user, np.full(len(user), level), source, arm, extra_cost[best][gains_more], ceiling))
    return Steps(*(np.concatenate(column) for column in zip(*levels, strict=True)))
