"""Tells full snapshots from a change log, by which users have a row on which days. Needs no Spark.

A user who is missing from a full snapshot has gone, and is seldom seen again. A user who is missing from
a day of a change log has only not changed, and comes back.
"""

from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high, median_low

import numpy as np
import pandas as pd

from disco.data.preparation import Layout

HOUR = 1 / 24
MOST = 0.75  # the share that counts as most users, or most gaps
MAX_RETURNS = 0.3  # to a snapshot, for each user who leaves it
MIN_SKIPPING = 0.1  # the share of a change log's users who were not in the load before
PARTIAL, STRAY = 0.25, 0.02  # a load's size, as a share of the largest before it
RECENT_GAPS = 30
MIN_CHANGE_GAPS = 10


@dataclass(frozen=True)
class Load:
    """The rows that were written together: a day's, or several days' in which no user repeats."""

    start: float
    users: set[int]


@dataclass(frozen=True)
class History:
    layout: Layout
    since: float = -np.inf  # tonight's users have a row at or after this time
    until: float = np.inf  # later rows are too few to make the table fresh
    usual_gap: float | None = None  # in days
    earlier_users: int = 0  # in the snapshots just before the newest


def classify_history(users: np.ndarray, times: np.ndarray, today: float, change_log: bool | None) -> History:
    """From every row, up to `today`, of a sample of users."""
    if not len(times):
        return History("changes")
    days = _days(times)
    loads = _without_extra_rows(every := _loads(users, days))
    # The as-of date can fall in the hours over which a snapshot is stamped.
    newest = times[days >= loads[-1].start]
    if len(loads) > 1 and newest.min() < newest.max() > today - HOUR:
        loads = loads[:-1]
    layout: Layout = _layout(loads) if change_log is None else "changes" if change_log else "snapshots"
    if layout != "snapshots":
        gaps = np.diff(np.unique(days))[-RECENT_GAPS:]
        return History(layout, usual_gap=float(gaps.max()) if len(gaps) >= MIN_CHANGE_GAPS else None)
    if len(loads) == 1:
        return History(layout)
    gaps = np.diff([load.start for load in loads])[-RECENT_GAPS:]
    return History(
        layout,
        since=loads[-1].start,
        until=next((load.start for load in every if load.start > loads[-1].start), np.inf),
        usual_gap=float(np.quantile(gaps, MOST, method="nearest")),
        earlier_users=max(len(load.users) for load in loads[-3:-1]),
    )


def _days(times: np.ndarray) -> np.ndarray:
    """When each row's day starts. Days turn at the quietest hour, as a load may run past midnight."""
    clock = np.unique(times % 1)
    quiet = np.diff(clock, append=clock[0] + 1)
    turn = clock[quiet.argmax()] + quiet.max() / 2 if quiet.max() > HOUR else 0.0
    return np.asarray(np.floor(times - turn) + turn)


def _loads(users: np.ndarray, days: np.ndarray) -> list[Load]:
    loads: list[Load] = []
    previous = -np.inf
    for day, rows in zip(np.unique(days), pd.Series(users).groupby(days).unique(), strict=True):
        present = set(rows.tolist())
        if day - previous < 1.5 and present.isdisjoint(loads[-1].users):
            loads[-1].users.update(present)
        else:
            loads.append(Load(float(day), present))
        previous = day
    return loads


def _without_extra_rows(loads: list[Load]) -> list[Load]:
    """Drops the small loads, such as corrections and sign-ups, that come between full snapshots."""
    sizes = np.array([len(load.users) for load in loads])
    shares = sizes / np.maximum.accumulate(sizes)
    full = np.flatnonzero(shares >= PARTIAL)
    # In a series that never had such rows, a small load at the end is a snapshot that broke off.
    extra = (np.diff(full) > 1).any() or (shares[full[-1] + 1 :] < STRAY).all()
    snapshots = [loads[position] for position in full]
    return snapshots if extra and len(full) > 2 and _layout(snapshots) == "snapshots" else loads


def _layout(loads: list[Load]) -> Layout:
    """Medians over the loads, so that one bad day does not decide."""
    present = [load.users for load in loads]
    if all(users <= present[-1] for users in present):
        return "snapshots"
    staying = [len(before & after) / len(before) for before, after in pairwise(present)]
    if len(loads) == 2:
        mostly_new = len(present[1] - present[0]) > MOST * len(present[1])
        return "snapshots" if staying[0] >= MOST else "changes" if mostly_new else "unclear"

    seen: set[int] = set()
    back = []  # how many of each load's users are known, but were not in the load before
    for before, after in pairwise(present):
        back.append(len((after - before) & seen))
        seen |= before
    left = [before - after for before, after in pairwise(present)]
    returns = median_low(count / max(len(gone), 1) for count, gone in zip(back[1:], left[1:], strict=True))
    stay = median_high(staying)
    if stay >= 0.5 and returns <= MAX_RETURNS:
        return "snapshots"
    if stay < MOST:
        skipping = sum(back) / sum(map(len, present[2:]))
        return "changes" if skipping >= MIN_SKIPPING or stay < MIN_SKIPPING else "unclear"
    # Most users are in every load. In a change log the absent are back at once, or it began with a full load.
    at_once = sum(len(gone & after) for gone, after in zip(left, present[2:], strict=False))
    return "changes" if at_once > sum(map(len, left[:-1])) / 2 or staying[0] < 0.5 else "unclear"
