"""Each user's steps along the upper convex hull of their offers' (cost, gain) points.

Taking all users' steps in order of gain per unit of cost solves the linear relaxation of the
multiple-choice knapsack, at every budget at once.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Steps:
    """A user's `ratio` never rises from one of their steps to the next."""

    user: np.ndarray
    source: np.ndarray
    target: np.ndarray
    cost: np.ndarray
    ratio: np.ndarray  # infinite for a step that is free


def hull_steps(gains: np.ndarray, costs: np.ndarray, min_return: float = 0) -> Steps:
    """Walks the upper convex hull of each user's (cost, gain) points, from the control.

    `gains` and `costs` are (users, arms). The control is column 0. Every step beats `min_return`.
    """
    user = np.arange(len(gains))
    arm, ceiling = np.zeros_like(user), np.full(len(user), np.inf)
    levels = []
    for _ in range(gains.shape[1]):
        extra_gain = gains[user] - gains[user, arm, None]
        extra_cost = costs[user] - costs[user, arm, None]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            ratios = np.where((extra_gain > 0) & (extra_cost >= 0), extra_gain / extra_cost, -1)
        target = ratios.argmax(axis=1)
        best = np.arange(len(user)), target
        gains_more = ratios[best] > min_return
        user, source, arm = user[gains_more], arm[gains_more], target[gains_more]
        ceiling = np.minimum(ceiling, ratios[best])[gains_more]
        levels.append((user, source, arm, extra_cost[best][gains_more], ceiling))
    return Steps(*(np.concatenate(column) for column in zip(*levels, strict=True)))
