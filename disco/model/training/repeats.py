"""A sample of the users with several exposures, from whom traits are learned."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from disco.data import columns
from disco.data.history import last_closed
from disco.data.labels import Table, rows_of
from disco.data.weights import Weights, left_to_chance
from disco.model.inference.evidence import Log, prepared_log
from disco.model.nn.predictor import Predictor
from disco.model.training import collectives
from disco.model.training.examples import fold_keys
from disco.model.training.hyperparameters import HISTORY


class Repeats(NamedTuple):
    log: Log  # its users are their fold keys, so any first few are a fair sample
    weight: np.ndarray  # of each exposure as one to predict; with none, it is evidence for later ones alone
    last: np.ndarray  # the last exposure in the past of each, or -1
    designed: bool  # the log has propensities, or marks its random rows


class RepeatSampler:
    """Keeps the users with the lowest fold keys as the rows go by, in whatever order they come."""

    def __init__(self, seed: int) -> None:
        self.seed, self.highest = seed, np.iinfo(np.int64).max
        self.kept: list[pd.DataFrame] = []

    def sift(self, batches: Iterable[Table]) -> Iterator[Table]:
        """Yields the rows that were left to chance. The others are only part of a history."""
        for batch in batches:
            keys = fold_keys(np.asarray(batch[columns.USER_HASH]), self.seed)
            wanted = np.asarray(batch[columns.REPEATED]) & (keys <= self.highest)
            if wanted.any() or not self.kept:
                rows = rows_of(batch, wanted)
                frame = rows if isinstance(rows, pd.DataFrame) else rows.to_pandas()
                self.kept.append(frame.assign(**{columns.USER_HASH: keys[wanted]}))
            if sum(map(len, self.kept)) > 2 * HISTORY.sample_rows // collectives.count():
                self._trim()
            yield left_to_chance(batch)

    def repeats(self, predictor: Predictor) -> Repeats:
        """Every worker gets the whole sample."""
        table = pd.concat(collectives.gather(self._trim()), ignore_index=True)
        log = prepared_log(predictor, table)
        weights = Weights.of(predictor.coder.treatment, table)
        drawn = np.asarray(table[columns.PROPENSITY] != 1)
        weight = np.where(weights.by_rule, 1, weights.inverse_propensity * drawn)[log.rows]
        last = last_closed(log.visits, log.visits, predictor.spec.profile.window)
        designed = table[columns.PROPENSITY].notna().any() or weights.by_rule.any()
        return Repeats(log, weight, last, bool(designed))

    def _trim(self) -> pd.DataFrame:
        order = [columns.USER_HASH, columns.TIME, columns.OUTCOME]
        rows = pd.concat(self.kept, ignore_index=True).sort_values(order)
        rows = rows.groupby(columns.USER_HASH).tail(HISTORY.longest)
        if len(rows) > (most := HISTORY.sample_rows // collectives.count()):
            self.highest = rows[columns.USER_HASH].iloc[most] - 1
        self.kept = [rows[rows[columns.USER_HASH] <= self.highest]]
        return self.kept[0]
