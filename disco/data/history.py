"""What counts as a user's past, for training, evaluation and scoring alike.

An exposure is in the past of a moment if it came strictly earlier, and its outcome window had closed.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

ROUNDING_DAYS = 1e-8  # about a millisecond: days as a float cannot hold a time of day exactly
MANY_EXPOSURES, MANY_MEDIANS = 100, 10  # a user with more than both is thinned


class Timeline(BaseModel, frozen=True):
    """The columns that put a log's exposures in order, and say which of them a rule chose."""

    user_id: str
    time: str
    window: float = 0  # the days that an outcome takes
    propensity: str | None = None
    random: str | None = None  # the column that marks the rows drawn at random


class Visits(NamedTuple):
    """Who and when, for each row."""

    user: np.ndarray  # int64
    time: np.ndarray  # in days

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.user[rows], self.time[rows])

    def positions(self) -> np.ndarray:
        """Each row's place among its user's, from 0. A user's rows must be together."""
        rows = np.arange(len(self.user))
        return np.asarray(rows - np.maximum.accumulate(np.where(self._follows(), 0, rows)))

    def lengths(self) -> np.ndarray:
        """How many rows each user has, in the order of the users."""
        return np.diff(np.flatnonzero(~self._follows()), append=len(self.user))

    def gaps(self) -> np.ndarray:
        """The days since the same user's previous row; infinite for the first."""
        gaps: np.ndarray = np.where(self._follows(), self.time - np.roll(self.time, 1), np.inf)
        return gaps

    def _follows(self) -> np.ndarray:
        return np.asarray((self.user == np.roll(self.user, 1)) & (np.arange(len(self.user)) > 0))


def last_closed(log: Visits, asked: Visits, window: float) -> np.ndarray:
    """For each row of `asked`, the last row of `log` in its past, or -1. `log` is sorted by user and time."""
    if not len(log.user):
        return np.full(len(asked.user), -1)
    limit = np.minimum(np.nextafter(asked.time, -np.inf), asked.time - window + ROUNDING_DAYS)
    # NumPy orders complex numbers by their real part and then their imaginary part.
    keys, limits = (
        np.searchsorted(log.user, user) + 1j * time
        for user, time in (log, (asked.user, np.nan_to_num(limit)))
    )
    last = np.searchsorted(keys, limits, side="right") - 1
    return np.where((last >= 0) & (log.user[last] == asked.user) & ~np.isnan(limit), last, -1)


def shares(log: Visits, window: float) -> tuple[np.ndarray, np.ndarray]:
    """How much each row of a sorted log counts as an exposure, and as an outcome.

    Rows of one moment share a count of 1, since they may be copies. Windows that overlap count the same
    orders twice, so an outcome counts by the part of its window that is new.
    """
    gaps = log.gaps()
    starts = np.flatnonzero(gaps > 0)
    ties = np.diff(starts, append=len(gaps))
    new = np.minimum(gaps[starts] / window, 1) if window else 1
    return np.repeat(1 / ties, ties), np.repeat(new / ties, ties)


def thinned(user: np.ndarray) -> np.ndarray:
    """The rows to learn from and measure on, of whole users whose rows are together and in order.

    A bot or a test account would otherwise outweigh thousands of users, so it keeps evenly spaced rows.
    """
    visits = Visits(user, time=np.empty(0))
    position, lengths = visits.positions(), visits.lengths()
    most = max(MANY_EXPOSURES, MANY_MEDIANS * np.median(lengths)) if len(user) else 1
    return np.asarray(position % np.repeat(np.ceil(lengths / most), lengths) == 0)


def whole_users(log: Visits, asked: Visits, rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Cuts a sorted log into parts of about `rows`, each with the rows of `asked` that are about its users.

    Long histories go together, so that few parts need many steps. Users that nobody asks about are left out.
    """
    users, lengths = np.unique(log.user, return_counts=True)
    if not len(users):
        return
    place = np.searchsorted(users, asked.user).clip(max=len(users) - 1)
    found = np.flatnonzero(users[place] == asked.user)
    wanted = np.unique(place[found])
    longest_first = wanted[np.argsort(-lengths[wanted], kind="stable")]
    part = np.full(len(users), -1)
    part[longest_first] = (lengths[longest_first].cumsum() - 1) // rows
    numbers = np.unique(part[wanted])
    own, theirs = (_rows_of(each, numbers) for each in (np.repeat(part, lengths), part[place[found]]))
    yield from zip(own, (found[each] for each in theirs), strict=True)


def _rows_of(part: np.ndarray, numbers: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(part, kind="stable")
    return np.split(order, np.searchsorted(part[order], numbers))[1:]
