"""What some users could be given, and what they choose when each limit has a price."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from disco.allocation.limits import Limits

BISECTIONS = 20
NEAREST, FARTHEST = 1e-16, 1e6  # the range of a distance from the edge


@dataclass(frozen=True)
class Options:
    """Users are on the first axis and arms on the second. `Limits.usage` explains the third."""

    user_hash: np.ndarray
    group: np.ndarray
    value: np.ndarray  # the gain less `min_return` for each unit of cost; -inf where the arm may not be given
    plain: np.ndarray  # the usage of the arm itself
    expected: np.ndarray  # what the policy adds by choosing it, on average over the night's draws
    charged: np.ndarray  # the same under the draws as they fell; to rank by it would falsify propensities
    lot: np.ndarray  # uniform, from the id alone: who is in a sample
    weight: np.ndarray  # how many users each stands for

    def __len__(self) -> int:
        return len(self.lot)

    def take(self, users: np.ndarray) -> Self:
        """By position. The arrays stay in columns, which indexing would undo."""
        return type(self)(*(getattr(self, each.name).T.take(users, axis=-1).T for each in fields(self)))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """In an order that the batches do not affect."""
        whole = cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))
        return whole.take(whole.user_hash.argsort(kind="stable"))

    def surplus(self, prices: np.ndarray) -> np.ndarray:
        shared = self.expected.shape[2] - 1
        of_group = self.expected[..., -1] * prices[shared + self.group, None]
        return np.asarray(
            self.value - np.einsum("uap,p->ua", self.expected[..., :-1], prices[:shared]) - of_group
        )

    def best(self, prices: np.ndarray) -> np.ndarray:
        return np.asarray(self.surplus(prices).argmax(axis=1))

    def used(self, arms: np.ndarray, limits: Limits) -> np.ndarray:
        return limits.add_up(self.charged[np.arange(len(self)), arms] * self.weight[:, None], self.group)

    def takes(self, arms: np.ndarray) -> np.ndarray:
        """(users, places): whether these arms take up any of each limit."""
        return np.asarray(self.charged[np.arange(len(self)), arms] > 0)

    def distance(self, prices: np.ndarray) -> np.ndarray:
        """From the edge: by about what share the prices must move for each user to choose another arm."""
        surplus = self.surplus(prices)
        best = np.arange(len(self))[:, None], surplus.argmax(axis=1)[:, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            distances = (surplus[best] - surplus) / np.abs(self.value[best] - self.value)
        return np.asarray(np.fmin.reduce(distances, axis=1, initial=np.inf).clip(NEAREST, FARTHEST))

    def near_edge(self, distance: np.ndarray, reach: np.ndarray) -> Self:
        """An importance sample: every user within their group's `reach`, and fewer from farther away."""
        weight = np.maximum(self.weight, distance / reach[self.group])
        return replace(self, weight=weight).take(np.flatnonzero(self.lot * weight < 1))

    def reach(self, distance: np.ndarray, sizes: np.ndarray, most: np.ndarray | float) -> np.ndarray:
        """That which gives each group a sample of this size, if each of these users can bring `most`."""
        low, high = np.full(len(sizes), np.log(NEAREST) - 20), np.full(len(sizes), np.log(FARTHEST) + 1)
        closeness = self.weight / distance
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            found = np.bincount(
                self.group, np.minimum(most, np.exp(middle)[self.group] * closeness), len(sizes)
            )
            low, high = np.where(found > sizes, (low, middle), (middle, high))
        return np.asarray(np.exp(low))


def sample_sizes(users: np.ndarray, size: int, least: int) -> np.ndarray:
    """Shares out a sample among groups of these many users. Small groups get more than their share."""
    shares = np.sqrt(users)
    return np.asarray(np.maximum(size * shares / max(shares.sum(), 1), least))
