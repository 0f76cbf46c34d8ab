"""From prices to whole users: moves the few at the edge until every limit holds, then spends what is left.

A move is charged what the user's draws make it use, but is not ranked by that, so that users who are held
back are moved as often as the others.
"""

import numpy as np

from disco.allocation.limits import Limits
from disco.allocation.options import Options

SWEEPS, MOVES_IN_A_SWEEP = 12, 2_000


def whole_users(users: Options, limits: Limits, room: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """Each user's arm. The result breaks a limit only if no way was found to keep it."""
    found = _List(users, limits, room, prices, users.best(prices))
    found.repair()
    if found.broken:
        found = _List(users, limits, room, prices, np.zeros(len(users), np.intp))
        found.repair()
    found.fill()
    return found.arms


class _List:
    def __init__(
        self, users: Options, limits: Limits, room: np.ndarray, prices: np.ndarray, arms: np.ndarray
    ) -> None:
        self.users, self.arms, self.left = users, arms, room - users.used(arms, limits)
        self.places, self.surplus = limits.places(users.group), users.surplus(prices)
        self.units = np.abs(users.expected).max(axis=(0, 1), initial=1e-300)

    @property
    def broken(self) -> bool:
        return bool((self.left < 0).any())

    def repair(self) -> None:
        """The moves that lose the least surplus for the excess that they remove come first."""
        tried = np.zeros(self.surplus.shape, bool)
        for _ in range(SWEEPS):
            if not self.broken:
                return
            left = self.left[self.places][:, None]
            relief = self._excess(left) - self._excess(left - self._from_now(self.users.expected))
            with np.errstate(divide="ignore", invalid="ignore"):
                order = _first(-self._from_now(self.surplus) / relief, (relief > 0) & ~tried)
            for user, arm in order:
                own = self.left[self.places[user]]
                if self._excess(own - self._change(self.users.expected, user, arm)) < self._excess(own):
                    tried[user, arm] = True
                    self._move(user, arm)
                    if not self.broken:
                        return

    def fill(self) -> None:
        """The moves that gain the most for the price of what they use come first."""
        users, value = self.users, self.users.value
        for _ in range(SWEEPS):
            gain = self._from_now(value)
            needed = np.maximum(self._from_now(users.plain), self._from_now(users.charged))
            fits = (needed <= self.left[self.places][:, None]).all(axis=2)
            with np.errstate(invalid="ignore"):
                order = _first((gain - self._from_now(self.surplus)) / gain, fits & (gain > 0))
            if not order:
                return
            for user, arm in order:
                needed = np.maximum(
                    self._change(users.plain, user, arm), self._change(users.charged, user, arm)
                )
                if (
                    value[user, arm] > value[user, self.arms[user]]
                    and (needed <= self.left[self.places[user]]).all()
                ):
                    self._move(user, arm)

    def _move(self, user: int, arm: int) -> None:
        self.left[self.places[user]] -= self._change(self.users.charged, user, arm)
        self.arms[user] = arm

    def _change(self, usage: np.ndarray, user: int, arm: int) -> np.ndarray:
        return np.asarray(usage[user, arm] - usage[user, self.arms[user]])

    def _from_now(self, by_arm: np.ndarray) -> np.ndarray:
        changes: np.ndarray = by_arm - by_arm[np.arange(len(by_arm)), self.arms][:, None]
        return changes

    def _excess(self, left: np.ndarray) -> np.ndarray:
        return np.asarray((np.maximum(-left, 0) / self.units).sum(axis=-1))


def _first(rank: np.ndarray, wanted: np.ndarray) -> list[tuple[int, int]]:
    """The wanted (user, arm) pairs of lowest rank, in order."""
    user, arm = np.nonzero(wanted & np.isfinite(rank))
    order = rank[user, arm].argsort(kind="stable")[:MOVES_IN_A_SWEEP]
    return list(zip(user[order].tolist(), arm[order].tolist(), strict=True))
