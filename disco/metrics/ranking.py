"""Exact metrics for one offer against the control, on arrays that fit in memory.

Everywhere, `propensity` is the probability of the arm that the row received. Weights are normalised within
each arm and never clipped. Rows with equal scores are targeted together, so row order never matters.
"""

import math
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from disco.errors import DataError
from disco.metrics.estimate import Estimate

RELATIVE_ROUNDING, ABSOLUTE_ROUNDING = 1e-13, 1e-15  # what subtracting two float64 predictions leaves
FLOAT32_ROUNDING = 1e-5  # for the whole range only: neighbours among many real scores are closer than this


def average_effect(
    treated: ArrayLike,
    outcome: ArrayLike,
    propensity: ArrayLike | None = None,
    user_id: ArrayLike | None = None,
) -> Estimate:
    """The weighted mean outcome of the treated less that of the control, clustered by `user_id`."""
    _require_one_index(treated=treated, outcome=outcome, propensity=propensity, user_id=user_id)
    trial = _Trial(treated, outcome, propensity)
    effect = float(trial.contrast @ trial.outcome)
    return _clustered(effect, trial.contrast * trial.centred(trial.outcome), user_id)


def auuc(
    score: ArrayLike,
    treated: ArrayLike,
    outcome: ArrayLike,
    propensity: ArrayLike | None = None,
    user_id: ArrayLike | None = None,
) -> Estimate:
    """The area between the gain curve and random targeting, in outcome units per user.

    With G(q) the gain per user from treating the top share q, and F the score's mid-rank from 0 to 1,

        AUUC = integral of G(q) - q G(1) dq = Cov(Y, F | treated) - Cov(Y, F | control).

    The interval is clustered by `user_id`, and allows for the ranks being estimated too.
    """
    _require_one_index(score=score, treated=treated, outcome=outcome, propensity=propensity, user_id=user_id)
    trial = _Trial(treated, outcome, propensity)
    tie = trial.ties(score)
    surprise = trial.centred(trial.outcome)
    rows = len(tie)
    product = surprise * trial.centred(lead(np.bincount(tie))[tie] / rows)
    through_ranks = -lead(np.bincount(tie, trial.contrast * surprise))[tie] / rows
    influence = trial.contrast * trial.centred(product) + through_ranks - through_ranks.mean()
    return _clustered(float(trial.contrast @ product), influence, user_id)


def uplift_curve(
    score: ArrayLike, treated: ArrayLike, outcome: ArrayLike, propensity: ArrayLike | None = None
) -> pd.DataFrame:
    """A row for each distinct score, best first, from the point where both arms have been seen.

    `share` of the rows score at least that high, `uplift` is the effect measured among them, and
    `gain` = share * uplift is the Qini curve. The first row is the origin.
    """
    _require_one_index(score=score, treated=treated, outcome=outcome, propensity=propensity)
    trial = _Trial(treated, outcome, propensity)
    tie = trial.ties(score)

    def running(values: np.ndarray) -> np.ndarray:
        return np.bincount(tie, values).cumsum()

    offer, control = trial.weight * trial.treated, trial.weight * ~trial.treated
    with np.errstate(invalid="ignore"):
        uplift = running(offer * trial.outcome) / running(offer)
        uplift -= running(control * trial.outcome) / running(control)
    share = running(np.ones(len(tie))) / len(tie)
    seen = np.isfinite(uplift)
    curve = pd.DataFrame({"share": np.append(0, share[seen]), "uplift": np.append(np.nan, uplift[seen])})
    return curve.assign(gain=np.append(0, (share * uplift)[seen]))


def normalised_auuc(score: ArrayLike, treated: ArrayLike, outcome: ArrayLike) -> float:
    """The mean of the gain curve over its last value: the paper's figure, 0.5 at random.

    It is undefined (NaN) unless the overall effect is positive, and noisy where that effect is small.
    Decide on `auuc` instead.
    """
    curve = uplift_curve(score, treated, outcome)
    overall = curve["gain"].iloc[-1]
    rounding = 1e-12 * np.abs(np.asarray(outcome, dtype=np.float64)).max()
    return float(np.trapezoid(curve["gain"], curve["share"]) / overall) if overall > rounding else math.nan


def lead(amounts: np.ndarray) -> np.ndarray:
    """For ranks in order along the last axis: half of what lies behind each, less half of what lies ahead."""
    running = amounts.cumsum(axis=-1)
    return np.asarray((running[..., -1:] + amounts) / 2 - running)


class _Trial:
    def __init__(self, treated: ArrayLike, outcome: ArrayLike, propensity: ArrayLike | None) -> None:
        flags = _numbers("treated", treated, None)
        rows = len(flags)
        _refuse("treated", "neither 0 nor 1", (flags != 0) & (flags != 1))
        if not 0 < flags.sum() < rows:
            raise DataError(f"Both arms are needed, but {flags.sum():,.0f} of {rows:,} rows are treated.")
        chance = np.ones(rows) if propensity is None else _numbers("propensity", propensity, rows)
        _refuse("propensity", "not above 0 and at most 1", (chance <= 0) | (chance > 1))
        arm = flags.astype(np.intp)
        self.treated, self.outcome = arm == 1, _numbers("outcome", outcome, rows)
        self.weight = 1 / chance / np.bincount(arm, 1 / chance)[arm]  # sums to 1 within each arm
        self.contrast = np.where(self.treated, self.weight, -self.weight)

    def centred(self, values: np.ndarray) -> np.ndarray:
        """The values less their weighted mean in each row's arm."""
        arm = self.treated.astype(np.intp)
        return np.asarray(values - np.bincount(arm, self.weight * values)[arm])

    def ties(self, score: ArrayLike) -> np.ndarray:
        """Each row's place among the scores, 0 for the highest. Those that differ by rounding share one."""
        distinct, place = np.unique(-_numbers("score", score, len(self.treated)), return_inverse=True)
        apart = np.diff(distinct) > RELATIVE_ROUNDING * np.abs(distinct[1:]) + ABSOLUTE_ROUNDING
        if np.asarray(score).dtype == np.float32 and np.ptp(distinct) < FLOAT32_ROUNDING * abs(distinct[0]):
            apart[:] = False
        return np.asarray(np.append(0, apart.cumsum())[place])


def _require_one_index(**given: ArrayLike | None) -> None:
    """Rows are paired by position, which is wrong once one Series has been sorted or filtered."""
    indexes = {name: each.index for name, each in given.items() if isinstance(each, pd.Series | pd.DataFrame)}
    for (first, one), (second, other) in pairwise(indexes.items()):
        if len(one) == len(other) and not one.equals(other):
            raise DataError(
                f"`{first}` and `{second}` have different indexes, so their rows may not correspond. "
                "Align them with `reindex`, or pass `.to_numpy()` to pair rows by position."
            )


def _clustered(value: float, influence: np.ndarray, user_id: ArrayLike | None) -> Estimate:
    if user_id is not None:
        users = pd.factorize(_column("user_id", user_id, len(influence)))[0]
        _refuse("user_id", "missing", users < 0)
        influence = np.bincount(users, influence)
    return Estimate.from_influence(value, influence)


def _column(name: str, values: ArrayLike, rows: int | None) -> np.ndarray:
    column = np.asarray(values)
    if column.shape[1:] not in ((), (1,)):
        raise DataError(f"`{name}` must be one column, but its shape is {column.shape}.")
    if rows is not None and column.size != rows:
        raise DataError(f"`{name}` has {column.size:,} rows, but `treated` has {rows:,}.")
    return column.ravel()


def _numbers(name: str, values: ArrayLike, rows: int | None) -> np.ndarray:
    column = pd.to_numeric(pd.Series(_column(name, values, rows)), errors="coerce")
    numbers = column.to_numpy(dtype=np.float64, na_value=np.nan)
    _refuse(name, "missing, infinite or not a number", ~np.isfinite(numbers))
    return numbers


def _refuse(name: str, fault: str, faulty: np.ndarray) -> None:
    if faulty.any():
        raise DataError(f"`{name}` is {fault} in {faulty.sum():,} of {len(faulty):,} rows.")
