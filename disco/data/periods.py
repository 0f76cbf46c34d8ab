"""Time is a confounder, so arms are compared only within periods in which they ran side by side.

`find_periods` cuts the log wherever the arms' shares change. `disco.data.weights` turns the periods into each
row's weight, for training, evaluation and the gate.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pydantic import BaseModel

from disco.data.share_changes import change_points, steady
from disco.limits import MIN_ROWS_PER_ARM

HOURS_A_DAY = 24
MAX_BINS = 2_000  # the search for change points takes time in the square of this
MIN_COVERAGE = 0.05  # of an arm's usual share; fewer rows are strays, such as tests before a launch
MIN_ROWS_TO_CORRECT = 100  # effective rows; fewer are too noisy to overrule the logged propensities
MIN_DAYS_APART = 3  # with the arms at different hours; one or two may be a switch in mid-day
OTHER_DOSE = ""  # stands for the arm of a dose that is near no offer
MAX_DOSE_SLICES, MIN_SLICE_ROWS = 30, 500

# The columns of the counts that `find_periods` reads. A weight is 1 / propensity, or NaN if none is logged.
HOUR, ARM, ROWS, WEIGHT, SQUARED_WEIGHT = "hour", "arm", "rows", "weight", "squared_weight"


class Period(BaseModel, frozen=True):
    """A stretch of time with steady shares. It lasts until the next one starts."""

    start: float  # in days
    rows: dict[str, int]  # of each arm that ran side by side; empty when there was no contrast
    factors: dict[str, float]  # divide those arms' weights: the (weighted) share here over the usual one
    importance: float  # from 0 to 1: what a row counts for, beside one from a period with the usual shares


def count_by_hour(time: np.ndarray, arm: pd.Series, logged: np.ndarray) -> pd.DataFrame:
    """The counts for `find_periods`, from rows in memory."""
    hour = np.floor(time * HOURS_A_DAY)
    rows = pd.DataFrame({HOUR: hour, ARM: arm, ROWS: 1, WEIGHT: 1 / logged, SQUARED_WEIGHT: logged**-2})
    return rows.groupby([HOUR, ARM], as_index=False, observed=True).sum().astype({ARM: str})


def find_periods(counts: pd.DataFrame) -> tuple[Period, ...]:
    """The periods in order of time, or none if the shares never changed. Outcomes play no part."""
    if counts[ARM].nunique() < 2:
        return ()
    hours = counts[HOUR].unique()
    within_days = len(np.unique(hours // HOURS_A_DAY)) < len(hours)
    by_day = _periods(counts, HOURS_A_DAY, within_days)
    if not within_days or len(hours) > MAX_BINS:
        return by_day
    by_hour = _periods(counts, 1, within_days)
    # Arms that are drawn together may be logged hours apart: the control at midnight, and offers when sent.
    totals = counts.groupby(ARM)[ROWS].sum()
    daily, hourly = (compared_rows(each) if each else totals for each in (by_day, by_hour))
    apart = (daily.sub(hourly, fill_value=0) / totals > 0.5).any()
    lost = _compared_share(counts, by_day) - _compared_share(counts, by_hour)
    days_apart = (lost > 0.5).groupby(level=ARM).sum().max()
    return by_day if apart or days_apart >= MIN_DAYS_APART else by_hour


def _compared_share(counts: pd.DataFrame, periods: Sequence[Period]) -> pd.Series:
    """Of each arm's rows on each day."""
    starts = [round(each.start * HOURS_A_DAY) for each in periods]
    place = np.searchsorted(starts, counts[HOUR], side="right") - 1
    ran = [not periods or arm in periods[at].rows for arm, at in zip(counts[ARM], place, strict=True)]
    cells = [counts[HOUR] // HOURS_A_DAY, counts[ARM]]
    return (counts[ROWS] * ran).groupby(cells).sum() / counts[ROWS].groupby(cells).sum()


def compared_rows(periods: Sequence[Period], beside: str | None = None) -> pd.Series:
    """Each arm's rows in the periods in which it ran beside any other arm, or `beside` the one named."""
    return pd.DataFrame([each.rows for each in periods if beside in (None, *each.rows)]).sum().astype(int)


def uncompared_offers(periods: Sequence[Period], arms: Sequence[str]) -> tuple[str, ...]:
    """The offers with too few rows beside the control, which is the first of `arms`."""
    rows = compared_rows(periods, beside=arms[0])
    return tuple(offer for offer in arms[1:] if periods and rows.get(offer, 0) < MIN_ROWS_PER_ARM)


def _periods(counts: pd.DataFrame, hours: int, within_days: bool) -> tuple[Period, ...]:
    """From bins of so many hours."""
    starts, place = np.unique(counts[HOUR] // hours * hours, return_inverse=True)
    per_bin = -(-len(starts) // MAX_BINS)
    bins = counts.groupby([place // per_bin, ARM])[[ROWS, WEIGHT, SQUARED_WEIGHT]].sum().unstack(fill_value=0)
    by_bin, logged = bins[ROWS].to_numpy(float), counts[WEIGHT].any()
    cuts = change_points(by_bin)
    if not logged and not steady(by_bin, cuts):
        cuts = np.arange(len(bins))  # brief changes, such as every weekend's, may each be too small to find
    if OTHER_DOSE in bins[ROWS]:  # these doses share a label, which hides their drift: force short periods
        slices = min(MAX_DOSE_SLICES, int(by_bin.sum()) // MIN_SLICE_ROWS)
        rows_before = np.linspace(0, by_bin.sum(), slices, endpoint=False)
        cuts = np.union1d(cuts, np.searchsorted(by_bin.sum(axis=1).cumsum(), rows_before, "right"))
    if len(cuts) == 1:
        return ()
    rows, weight, squares = (
        np.add.reduceat(bins[name].to_numpy(float), cuts) for name in (ROWS, WEIGHT, SQUARED_WEIGHT)
    )
    size = rows.sum(axis=1, keepdims=True)
    mass = weight if logged else rows
    ran = (mass > 0) & (mass / size >= MIN_COVERAGE * mass.sum(axis=0) / size.sum())
    if within_days or per_bin > 1:
        ran[_switches(ran, np.diff(cuts, append=len(bins)))] = False
    ran &= ran.sum(axis=1, keepdims=True) > 1
    usual = (mass * ran).sum(axis=0) / (size * ran).sum(axis=0).clip(1)
    factors = mass / size / usual.clip(1e-12)
    if logged:
        factors = np.where(weight**2 >= MIN_ROWS_TO_CORRECT * squares, factors, 1)
    usual_rows = (rows * ran).sum(axis=0) / (size * ran).sum(axis=0).clip(1)
    importance = _efficiency(rows / size, usual_rows * ran)
    arms = bins[ROWS].columns
    return tuple(
        Period(
            start=starts[cut * per_bin] / HOURS_A_DAY,
            rows=dict(zip(arms[ran[period]], rows[period, ran[period]], strict=True)),
            factors=dict(zip(arms[ran[period]], factors[period, ran[period]], strict=True)),
            importance=importance[period] if ran[period].any() else 1,
        )
        for period, cut in enumerate(cuts)
    )


def _switches(ran: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The periods that are just the moment at which one arm stopped and another started."""
    before, during, after = ran[:-2], ran[1:-1], ran[2:]
    stopped, started = (before & during & ~after).any(axis=1), (~before & during & after).any(axis=1)
    return np.flatnonzero((lengths[1:-1] <= 2) & stopped & started) + 1


def _efficiency(shares: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Kish's effective sample size over the rows, once each period's `shares` are weighted to `wanted`."""
    return np.asarray(wanted.sum(axis=1) ** 2 / (wanted**2 / shares.clip(1e-12)).sum(axis=1).clip(1e-12))
