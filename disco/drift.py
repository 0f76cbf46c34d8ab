"""How far tonight's users are from the rows that a model trained on, a feature at a time."""

import numpy as np
import pandas as pd
from pydantic import BaseModel

from disco.labels import as_numbers
from disco.profile import KEPT_LEVELS, QUANTILE_LEVELS, Categorical, Numeric

NOTABLE_DISTANCE = 0.2
COMPARED_LEVELS = 20

# Past these, the column no longer means what it did in training.
MAX_LOST_VALUES = 0.5
MAX_UNSEEN_LEVELS = 0.5
MAX_FAR_OUTSIDE = 0.2
MAX_NARROWING = 20
# A calendar feature, such as the day of the month, is rightly the same for everyone on one night.
CALENDAR_VALUES = 31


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


def measure_drift(trained: Numeric | Categorical, tonight: pd.Series) -> Drift:
    """Compares a sample of a prepared column, which holds text if it is categorical, with its profile."""
    known = tonight.dropna()
    missing = 1 - len(known) / len(tonight)
    numeric = pd.api.types.is_numeric_dtype(tonight)
    broken: str | None
    if known.empty or trained.missing == 1:
        distance, broken = 0.0, None
    elif numeric != isinstance(trained, Numeric):
        distance, broken = (
            1.0,
            f"was {trained.kind} in training, but holds {'numbers' if numeric else 'text'}",
        )
    elif isinstance(trained, Numeric):
        distance, broken = _compare_numbers(trained, np.sort(as_numbers(trained.name, known)))
    else:
        distance, broken = _compare_levels(trained, known.value_counts(normalize=True).sort_index())
    if missing - trained.missing > MAX_LOST_VALUES:
        broken = f"is missing for {missing:.0%} of users, against {trained.missing:.0%} in training"
    return Drift(
        feature=trained.name,
        distance=distance,
        missing_before=trained.missing,
        missing_now=missing,
        broken=broken,
    )


def _compare_numbers(trained: Numeric, ordered: np.ndarray) -> tuple[float, str | None]:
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
    if span > 0 and far_outside > MAX_FAR_OUTSIDE:
        return distance, f"is far outside its range ({was}) for {far_outside:.0%} of users"
    if narrowed and trained.distinct > CALENDAR_VALUES and len(ordered) > CALENDAR_VALUES:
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
