"""How far tonight's users are from the rows that a model trained on, a feature at a time."""

import numpy as np
import pandas as pd
from pydantic import BaseModel

from disco.data import columns
from disco.data.labels import as_numbers
from disco.data.profile import KEPT_LEVELS, QUANTILE_LEVELS, Categorical, Numeric, Profile

NOTABLE_DISTANCE = 0.2
COMPARED_LEVELS = 20

# Past these, the column no longer means what it did in training.
MAX_LOST_VALUES = 0.5
MAX_UNSEEN_LEVELS = 0.5
MAX_FAR_OUTSIDE = 0.2
MAX_NARROWING = 20
MIN_VALUES_TO_NARROW = 31  # with fewer, one value can honestly take nearly everyone
# A column is filled with one value when next to none remain of at least this many users who should differ.
MIN_DIFFERING, MIN_REMAINING = 20, 0.01
DAYS_A_YEAR = 366

# Growth and seasons do not move every quartile this far from one period to the next.
MAX_JUMP = 25
PERIODS, MIN_PERIOD_ROWS = 100, 50


class Drift(BaseModel, frozen=True):
    """`distance` runs from 0 to 1: Kolmogorov-Smirnov for numbers, total variation for labels."""

    feature: str
    distance: float
    missing_before: float
    missing_now: float
    broken: str | None = None  # why scores from this column would be wrong

    @property
    def notable(self) -> bool:
        return max(self.distance, abs(self.missing_now - self.missing_before)) >= NOTABLE_DISTANCE


def measure_drift(trained: Numeric | Categorical, tonight: pd.Series, calendar: bool | None = None) -> Drift:
    """Compares a sample of a prepared column, which holds text if it is categorical, with its profile.

    `calendar` says whether the feature followed the calendar in training, if that is known.
    """
    known = tonight.dropna()
    missing = 1 - len(known) / len(tonight)
    numeric = pd.api.types.is_numeric_dtype(tonight)
    broken: str | None
    if known.empty or trained.missing == 1:
        distance, broken = 0.0, None
    elif numeric != isinstance(trained, Numeric):
        held = "numbers" if numeric else "text"
        distance, broken = 1.0, f"was {trained.kind} in training, but holds {held}"
    elif isinstance(trained, Numeric):
        distance, broken = _compare_numbers(trained, np.sort(as_numbers(trained.name, known)), bool(calendar))
    else:
        distance, broken = _compare_levels(trained, known.value_counts(normalize=True).sort_index())
        broken = None if calendar and known.nunique() == 1 else broken
    if calendar is False and not (broken or known.empty or trained.missing == 1):
        broken = _filled_with_one_value(trained, known)
    if missing - trained.missing > MAX_LOST_VALUES:
        broken = f"is missing for {missing:.0%} of users, against {trained.missing:.0%} in training"
    return Drift(
        feature=trained.name,
        distance=distance,
        missing_before=trained.missing,
        missing_now=missing,
        broken=broken,
    )


def follows_calendar(in_order_of_time: pd.Series) -> bool:
    """Whether rows that are next to each other in time agree far more often than any two rows do."""
    codes, _ = pd.factorize(in_order_of_time.dropna())
    if len(codes) < 2:
        return False
    by_chance = 1 - np.sum((np.bincount(codes) / len(codes)) ** 2)
    return bool(np.mean(np.diff(codes) != 0) < by_chance / 3)


def changes_of_units(sample: pd.DataFrame, profile: Profile) -> dict[str, str]:
    """What is wrong with each number, or the outcome, whose units change within these prepared rows."""
    times = sample[columns.TIME]
    numeric = [each.name for each in profile.features if isinstance(each, Numeric)]
    faults = {name: change_of_units(sample[name], times) for name in numeric}
    # An outcome that is summed over a window changes its units gradually.
    faults[profile.outcome.name] = change_of_units(sample[columns.OUTCOME], times, spread=12)
    return {name: fault for name, fault in faults.items() if fault}


def change_of_units(values: pd.Series, times: pd.Series, spread: int = 2) -> str | None:
    """Finds a sudden change of scale within the training rows, as from dollars to cents.

    The change may be spread over `spread` hundredths of the rows.
    """
    usable = (values.notna() & (values != 0) & times.notna()).to_numpy()
    when = times.to_numpy()[usable]
    order = np.argsort(when)
    when, sizes = when[order], np.abs(values.to_numpy()[usable][order])
    step = max(MIN_PERIOD_ROWS, len(when) // PERIODS)
    # Rows with the same time stay in one period.
    periods = np.split(sizes, np.unique(np.searchsorted(when, when[step::step])))
    varied = [period for period in periods if len(np.unique(period)) > MIN_VALUES_TO_NARROW]
    quartiles = [np.quantile(period, [0.25, 0.5, 0.75]) for period in varied]
    for before, after in (
        pair for lag in range(1, spread + 1) for pair in zip(quartiles, quartiles[lag:], strict=False)
    ):
        if (after > MAX_JUMP * before).all() or (before > MAX_JUMP * after).all():
            return (
                f"changes its units within the training rows: its usual size jumps from {before[1]:.4g} to "
                f"{after[1]:.4g}"
            )
    return None


def _filled_with_one_value(trained: Numeric | Categorical, known: pd.Series) -> str | None:
    counts = known.value_counts()
    value, others = counts.index[0], len(known) - counts.iloc[0]
    if isinstance(trained, Numeric):
        # The least share of other values that the quantiles allow.
        quantiles, levels = np.array(trained.quantiles), np.array(QUANTILE_LEVELS)
        differed = levels[quantiles < value].max(initial=0) + 1 - levels[quantiles > value].min(initial=1)
        varied, shown = trained.distinct > 1, f"{value:.4g}"
    else:
        differed = 1 - trained.shares.get(value, 0) / (1 - trained.missing)
        varied, shown = len(trained.shares) > 1, repr(value)
    expected = differed * len(known)
    zero_filled = value == 0 and trained.kind == "numeric" and trained.distinct > 2
    if zero_filled and others and expected - others > max(MAX_LOST_VALUES * len(known), MIN_DIFFERING):
        return (
            f"is 0 for {1 - others / len(known):.0%} of users, against at most {1 - differed:.0%} in training"
        )
    if not varied or expected < MIN_DIFFERING or others > MIN_REMAINING * expected:
        return None
    return f"is {shown} for {'nearly ' if others else ''}all users, but varied between users in training"


def _compare_numbers(trained: Numeric, ordered: np.ndarray, calendar: bool) -> tuple[float, str | None]:
    # With ties a quantile spans a range of levels, and only a level outside that range is drift.
    below = np.searchsorted(ordered, trained.quantiles, side="left") / len(ordered)
    up_to = np.searchsorted(ordered, trained.quantiles, side="right") / len(ordered)
    levels = np.array(QUANTILE_LEVELS)
    distance = float(np.maximum(below - levels, levels - up_to).max().clip(0))

    low, high = trained.quantile(0.001), trained.quantile(0.999)
    span = high - low
    far_outside = np.mean((ordered < low - span) | (ordered > high + span))
    width = ordered[int(0.95 * len(ordered))] - ordered[int(0.05 * len(ordered))]
    narrowed = width * MAX_NARROWING < trained.quantile(0.95) - trained.quantile(0.05)
    was = f"{low:.4g} to {high:.4g} in training"
    # A month or a day of the year may be one that training has not seen.
    is_date = calendar and all(
        float(v).is_integer() and 0 <= v <= DAYS_A_YEAR for v in (low, high, ordered[-1])
    )
    if span > 0 and not is_date and far_outside > MAX_FAR_OUTSIDE:
        return distance, f"is far outside its range ({was}) for {far_outside:.0%} of users"
    if narrowed and not calendar and min(trained.distinct, len(ordered)) > MIN_VALUES_TO_NARROW:
        return distance, f"has shrunk to about {np.median(ordered):.4g} for nearly all users, from {was}"
    return distance, None


def _compare_levels(trained: Categorical, shares: pd.Series) -> tuple[float, str | None]:
    before = pd.Series(trained.shares) / (1 - trained.missing)
    # Rare levels are pooled, or their sampling noise would add up to a distance.
    common = before.head(COMPARED_LEVELS)
    change = shares.reindex(common.index, fill_value=0) - common
    distance = float(change.abs().sum() + abs(change.sum())) / 2

    unseen = shares.drop(before.index, errors="ignore")
    # Among many rare levels, new ones are to be expected.
    has_long_tail = len(before) >= KEPT_LEVELS or common.sum() < 0.5
    expected = 1 - common.sum() if has_long_tail else 0
    if unseen.sum() - expected > MAX_UNSEEN_LEVELS:
        return distance, f"has new labels, such as {unseen.idxmax()!r}, for {unseen.sum():.0%} of users"
    return distance, None
