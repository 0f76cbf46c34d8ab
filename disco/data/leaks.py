"""Whether a feature gives the outcome away, as one does that was recorded after it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression
from scipy.special import bdtr

from disco.data import columns

# A continuous outcome can honestly follow its own past value closely, so it takes more to be a copy.
COPY_OF_BINARY, COPY_OF_CONTINUOUS = 0.95, 0.995
MIN_EVENTS = 20
# How often a leak may be wrong about an event, as a fraction of the rate in the other rows. A flag
# such as last week's retention can honestly be right 99 times in 100, so it is held to less.
AMOUNT_ERROR_RATE, FLAG_ERROR_RATE = 0.015, 0.003
FLAG_VALUES = 10
# There must be enough rows to tell the feature from one that is wrong this often.
HONEST_ERROR_RATE, SIGNIFICANCE = 0.1, 0.01
MIN_WITHOUT_EVENT = 0.25  # the share of the other rows; where zeros are rare, any feature is seldom wrong


def leaks(sample: pd.DataFrame, features: Sequence[str], outcome: str) -> dict[str, str]:
    """A message for each feature of these prepared rows that copies the outcome."""
    return {
        name: f"column {name!r} copies the outcome {outcome!r}: {evidence}. "
        "Features must be known before the offer."
        for name in features
        if (evidence := leak(sample[name], sample[columns.OUTCOME]))
    }


def leak(feature: pd.Series, outcome: pd.Series) -> str | None:
    """The evidence in words, or None. Rows are paired by position, and the outcome is numeric or boolean."""
    target = outcome.to_numpy(dtype=float, na_value=np.nan)
    feature, target = feature[np.isfinite(target)], target[np.isfinite(target)]
    _, level, counts = np.unique(target, return_inverse=True, return_counts=True)
    if len(counts) < 2 or len(target) - counts.max() < MIN_EVENTS:
        return None
    codes, _ = pd.factorize(feature, sort=True)
    codes = codes + 1  # 0 is a gap
    ranks = (counts.cumsum() - counts / 2)[level]
    numeric = pd.api.types.is_numeric_dtype(feature)
    explained = _share_explained(codes, (ranks - ranks.mean()) / ranks.std(), numeric)
    if explained >= (COPY_OF_BINARY if len(counts) == 2 else COPY_OF_CONTINUOUS):
        return f"alone it explains {explained:.1%} of the outcome in {len(target):,} rows"
    return _filled_only_by_events(codes, target != 0)


def _share_explained(codes: np.ndarray, target: np.ndarray, numeric: bool) -> float:
    """R squared for a standardised target, from a mean for each label or a monotone curve of a number."""
    sizes = np.bincount(codes)
    means = np.bincount(codes, target) / np.maximum(sizes, 1)
    if numeric and len(sizes) > 1:
        curves = (isotonic_regression(means[1:], weights=sizes[1:], increasing=up).x for up in (True, False))
        return float(max(sizes[1:] @ curve**2 for curve in curves) + sizes[0] * means[0] ** 2) / len(target)
    # Labels that occur once fit anything, so only the spare rows count.
    spare = len(target) - np.count_nonzero(sizes)
    return float(1 - (len(target) - sizes @ means**2) / spare) if spare >= len(target) / 2 else 0.0


def _filled_only_by_events(codes: np.ndarray, event: np.ndarray) -> str | None:
    """An order's amount is a gap, or one default such as 0, wherever there was no order.

    No other split is tried: above some threshold, an honest measure of habit is almost certain too.
    """
    without_event = np.bincount(codes[~event], minlength=2)
    default = 1 + without_event[1:].argmax()
    common = without_event[default] > AMOUNT_ERROR_RATE * without_event.sum()
    filled = (codes != 0) & ((codes != default) | ~common)
    rows, hits = int(filled.sum()), int(event[filled].sum())
    if rows == len(event) or hits <= event.sum() / 2:
        return None
    allowed = AMOUNT_ERROR_RATE if len(np.unique(codes[filled])) > FLAG_VALUES else FLAG_ERROR_RATE
    misses, elsewhere = rows - hits, np.mean(~event[~filled])
    if (
        elsewhere < MIN_WITHOUT_EVENT
        or misses >= allowed * rows * elsewhere
        or bdtr(misses, rows, min(HONEST_ERROR_RATE, np.mean(~event))) > SIGNIFICANCE
    ):
        return None
    return (
        f"of the {rows:,} rows in which it holds more than a gap or its default, {hits:,} have an outcome "
        f"other than 0, and those are {hits / event.sum():.0%} of all that do"
    )
