"""Sums over an experiment's rows that add up across batches, and the gains that they measure.

A tally holds what would be gained by moving rows from the control to an offer, cell by cell. Users fall into
GROUPS groups by their hash, and every sum is kept per group. The delete-a-group jackknife then gives
intervals clustered by user, in memory that does not grow with the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from disco.metrics.estimate import Estimate

Amount = np.ndarray | float  # one for each row, or one for all

GROUPS = 64
MIN_ROWS = 5  # in an arm; with fewer, a doubly robust figure is a prediction and not a measurement
MIN_EVENTS = 5  # outcomes other than zero; with fewer, an interval comes out far too narrow

# What is summed for each arm. The first five are signed: plus for a move into the arm, minus for one out.
_SUMS = _MOVED, _PREDICTED, _WEIGHT, _OUTCOME, _RESIDUAL, _SEEN, _EVENTS, _SQUARED_WEIGHT = range(8)


def group_of(user_hash: np.ndarray) -> np.ndarray:
    # Hashed again, as the holdout was itself chosen by some of these bits.
    return (pd.util.hash_array(user_hash) % GROUPS).astype(np.intp)


def replicates(sums: np.ndarray, present: np.ndarray) -> np.ndarray:
    """From sums by group: their total, then the total without each group that is `present`."""
    total = sums.sum(axis=0, keepdims=True)
    return np.concatenate([total, total - sums[present]])


@dataclass(frozen=True)
class Rows:
    """A batch of held-out rows, with a model's predictions from their features."""

    group: np.ndarray
    arm: np.ndarray  # the column of `predicted` that the row received; -1 for any other arm
    outcome: np.ndarray
    weight: np.ndarray  # 1 / propensity, up to a factor for each arm
    predicted: np.ndarray  # (rows, arms), the control first
    importance: np.ndarray  # of the row's period; 0 takes the row out
    ran: np.ndarray  # (rows, arms): the arms that ran side by side in that period, for such a user
    allowed: np.ndarray  # (rows, arms): the offers that the model may give, and tonight's logs can measure
    costs: np.ndarray  # (rows, arms): beyond the control's, where the model has learned them

    @cached_property
    def uplift(self) -> np.ndarray:
        """Of the last arm."""
        uplift: np.ndarray = self.predicted[:, -1] - self.predicted[:, 0]
        return uplift

    def pair(self, offer: int) -> Self:
        """The same rows, as a trial of one offer against the control, in the periods in which both ran."""
        importance = self.importance * self.ran[:, 0] * self.ran[:, offer]
        arm = np.where(importance > 0, np.select([self.arm == 0, self.arm == offer], [0, 1], -1), -1)
        both = [0, offer]
        by_arm = {name: getattr(self, name)[:, both] for name in ("predicted", "ran", "allowed", "costs")}
        return replace(self, arm=arm, importance=importance, **by_arm)

    def tally_offer(self, cell: np.ndarray | int, cells: int, amount: Amount = 1) -> Tally:
        """Moves `amount` of every row of a pair from the control to the offer."""
        return self.tally(np.arange(len(self.arm)), cell, cells, amount)

    def tally(self, row: np.ndarray, cell: np.ndarray | int, cells: int, amount: Amount) -> Tally:
        """Moves `amount` of each `row` of a pair from the control to the offer, or back if it is negative."""
        place = self.group[row] * cells + cell
        moves = self._sums(row, 1, place, cells, amount) + self._sums(row, 0, place, cells, -amount)
        sizes = np.bincount(place, self.importance[row], GROUPS * cells).reshape(GROUPS, cells)
        return Tally(moves, sizes, self._totals, np.bincount(self.group, minlength=GROUPS))

    @cached_property
    def _totals(self) -> np.ndarray:
        row = np.arange(len(self.arm))
        return np.stack([self._sums(row, arm, self.group, 1, 1)[:, 0, arm] for arm in (0, 1)], axis=1)

    def _sums(self, row: np.ndarray, arm: int, place: np.ndarray, cells: int, amount: Amount) -> np.ndarray:
        arms = self.predicted.shape[1]
        place, amount = place * arms + arm, amount * self.importance[row]
        predicted = self.predicted[row, arm]
        seen = np.flatnonzero(self.arm[row] == arm)
        weight, outcome = amount[seen] * self.weight[row[seen]], self.outcome[row[seen]]
        residual = outcome - predicted[seen]
        of_seen = (weight, weight * outcome, weight * residual, None, outcome != 0, weight**2)
        length = GROUPS * cells * arms
        sums = [np.bincount(place, values, length) for values in (amount, amount * predicted)]
        sums += [np.bincount(place[seen], values, length) for values in of_seen]
        return np.stack(sums, axis=-1, dtype=np.float64).reshape(GROUPS, cells, arms, len(_SUMS))


@dataclass(frozen=True)
class Tally:
    moves: np.ndarray  # (groups, cells, arms, sums)
    sizes: np.ndarray  # (groups, cells)
    totals: np.ndarray  # (groups, arms, sums): of moving every row into each arm
    rows: np.ndarray  # (groups,): in any period, so that all tallies have the same replicates

    def __add__(self, other: Tally) -> Tally:
        return Tally(*(getattr(self, name) + getattr(other, name) for name in vars(self)))

    def measure(self, *, robust: bool) -> Gains:
        """An arm's part in a cell's gain, over n rows with weights w, predictions m and outcomes y, is

            sum(m over the moves) / n  +  sum(w (y - m) over moves seen in that arm) / sum(w in that arm).

        With `robust`, m is the model's prediction (AIPW). Otherwise it is the arm's weighted mean.
        """
        moves = replicates(self.moves, self._present)
        totals = replicates(self.totals, self._present)[:, None]
        rows, weight = totals[..., _MOVED], totals[..., _WEIGHT]
        touched = (moves[..., _MOVED] != 0) | (moves[..., _SEEN] > 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            if robust:
                parts = moves[..., _PREDICTED] / rows + moves[..., _RESIDUAL] / weight
            else:
                mean = totals[..., _OUTCOME] / weight
                surprise = moves[..., _OUTCOME] - mean * moves[..., _WEIGHT]
                parts = mean * moves[..., _MOVED] / rows + surprise / weight
            parts = np.where(totals[..., _SEEN] > 0, parts, np.nan)
            return Gains(
                gain=np.where(touched, parts, 0).sum(axis=-1),
                size=replicates(self.sizes, self._present) / rows[..., 0],
                predicted=(moves[0, ..., _PREDICTED] / rows[0]).sum(axis=-1),
                variance=(moves[0, ..., _SQUARED_WEIGHT] / weight[0] ** 2).sum(axis=-1),
                seen=moves[0, ..., _SEEN],
                events=moves[0, ..., _EVENTS].sum(axis=-1),
            )

    def level(self, arm: int, *, robust: bool) -> Gains:
        """The mean outcome of one arm, as the gain of moving every row into it from nowhere."""
        totals = self.totals[:, [arm]]
        return Tally(totals[:, None], totals[..., _MOVED], totals, self.rows).measure(robust=robust)

    @property
    def _present(self) -> np.ndarray:
        return np.asarray(self.rows > 0)


@dataclass(frozen=True)
class Gains:
    """What a tally measures in each cell. Amounts are per row of the whole holdout."""

    gain: np.ndarray  # (replicates, cells)
    size: np.ndarray  # (replicates, cells)
    predicted: np.ndarray  # (cells,): the model's prediction of `gain`
    variance: np.ndarray  # (cells,): of `gain`, were outcomes independent with variance 1
    seen: np.ndarray  # (cells, arms): the rows that `gain` rests on
    events: np.ndarray  # (cells,): those of them whose outcome is not zero

    @classmethod
    def of_all(cls, offers: Sequence[Self], size: np.ndarray) -> Self:
        """The gains of moves among several offers, each of which was measured against the control."""
        controls = np.max([each.seen[:, 0] for each in offers], axis=0)
        return cls(
            gain=np.nansum([each.gain for each in offers], axis=0),  # an offer without rows must hide no harm
            size=size,
            predicted=np.nansum([each.predicted for each in offers], axis=0),
            variance=np.nansum([each.variance for each in offers], axis=0),
            seen=np.column_stack([controls, *(each.seen[:, 1] for each in offers)]),
            events=np.sum([each.events for each in offers], axis=0),
        )

    def effect(self, cells: np.ndarray | slice = slice(None)) -> Estimate:
        """The gain for each row moved, within some cells."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.estimate(self.gain[:, cells].sum(axis=1) / self.size[:, cells].sum(axis=1), cells)

    def estimate(self, figure: np.ndarray, cells: np.ndarray | slice = slice(None)) -> Estimate:
        """A figure worked out on each replicate, as far as the rows in its `cells` can support it."""
        if np.sort(self.seen[cells].sum(axis=0))[-2:].min() < MIN_ROWS:
            return Estimate()
        found = Estimate.from_replicates(figure)
        enough = self.events[cells].sum() >= MIN_EVENTS
        return found if enough else Estimate(value=found.value, error=found.error)

    def curve(self, sizes: np.ndarray) -> np.ndarray:
        """(replicates, sizes): the gain from taking cells in order, the last in part, up to each size."""
        size, gain = (np.pad(part.cumsum(axis=1), ((0, 0), (1, 0))) for part in (self.size, self.gain))
        return np.stack([np.interp(sizes, *replicate) for replicate in zip(size, gain, strict=True)])

    def reach(self, size: float) -> slice:
        """The cells that the curve draws on, up to a size."""
        return slice(int(np.searchsorted(self.size[0].cumsum(), size, side="right")) + 1)
