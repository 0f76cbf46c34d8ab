"""The days that an events table does not cover, from how many events each day holds. Needs no Spark."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import pdtr

from disco.data.preparation import Hole

# Poisson tail probabilities below which days count as missing. A shortfall's is lower: its mean is estimated.
SILENCE_CHANCE, SHORTFALL_CHANCE = 1e-6, 1e-9
SHORTFALL = 0.25  # the share of its usual events at which a day may be missing
CUT_SHORT = 0.75  # likewise, for the day on which a hole opens or closes
NEARBY_WEEKS = 6  # on either side
NEARBY_DAYS = 28
# Below the median, so that a campaign in every other week does not set the standard.
USUAL_QUANTILE = 0.35
MIN_SILENCE = 3  # days; a shorter one may be a weekend, unless other weeks show that it is not
MAX_DAYS = 20_000  # an earlier date is a placeholder


def find_holes(events_by_day: Mapping[int, int], today: float) -> list[Hole]:
    """In order of time. The first is all the time before the events begin."""
    end = math.ceil(today)
    days = [day for day in events_by_day if end - MAX_DAYS <= day < end]
    if not days:
        return [Hole(start=None, end=end)]
    first = min(days)
    counts = np.array([events_by_day.get(day, 0) for day in range(first, end)])
    usual = _usual(counts)
    missing = np.zeros(len(counts), bool)

    for start, stop in _runs(counts <= SHORTFALL * usual):
        if pdtr(counts[start:stop].sum(), usual[start:stop].sum()) < SHORTFALL_CHANCE:
            due = start + np.flatnonzero(usual[start:stop])
            missing[due[0] : due[-1] + 1] = True
    # Sparse events, a short history and a hole of months all leave no usual count to fall short of.
    silences = _runs(counts == 0)
    lengths = sorted((stop - start for start, stop in silences), reverse=True)
    recurring = lengths[2] if len(lengths) > 2 else 0
    for start, stop in silences:
        if stop - start >= MIN_SILENCE and stop - start > max(2 * recurring, _by_chance(counts, start, stop)):
            missing[start:stop] = True
    beside = np.convolve(missing, [1, 1, 1])[1:-1] > 0
    missing |= beside & (counts < CUT_SHORT * usual) & (pdtr(counts, usual) < SHORTFALL_CHANCE)

    lead = max(1, recurring, int(_by_chance(counts, 0, 0)))
    holes = [Hole(start=first + start, end=first + stop) for start, stop in _runs(missing)]
    return [Hole(start=None, end=first - lead), *holes]


def _usual(counts: np.ndarray) -> np.ndarray:
    """What each day would hold, going by the same weekday in the nearest other weeks."""
    usual = np.zeros(len(counts))
    for day in range(len(counts)):
        week, alike = day // 7, counts[day % 7 :: 7]
        # Near the end, earlier weeks stand in for later ones. The reverse would take growth for a hole.
        start = max(0, min(week - NEARBY_WEEKS, len(alike) - 2 * NEARBY_WEEKS - 1))
        others = sorted([*alike[start:week], *alike[week + 1 : week + NEARBY_WEEKS + 1]])
        if len(others) > 1:
            usual[day] = others[round(USUAL_QUANTILE * (len(others) - 1))]
    return usual


def _by_chance(counts: np.ndarray, start: int, stop: int) -> float:
    """The most days that could pass without an event, at the rate on the quieter side of a silence."""
    sides = counts[max(0, start - NEARBY_DAYS) : start], counts[stop : stop + NEARBY_DAYS]
    return -math.log(SILENCE_CHANCE) / min(float(side.mean()) for side in sides if len(side))


def _runs(marked: np.ndarray) -> list[tuple[int, int]]:
    """The start and stop of each run of marked days."""
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
