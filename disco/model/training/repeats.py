"""A sample of whole users, from whose repeated exposures traits are learned."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch

from disco.data import columns
from disco.data.history import last_closed
from disco.data.labels import Table, rows_of
from disco.data.profile import Profile
from disco.data.weights import Weights, left_to_chance
from disco.model.inference.evidence import Log, prepared_log
from disco.model.nn.predictor import Predictor
from disco.model.training import collectives
from disco.model.training.examples import fold_keys
from disco.model.training.hyperparameters import HISTORY


class Repeats(NamedTuple):
    log: Log  # its users are their fold keys, so any first few are a fair sample
    weight: np.ndarray  # of each exposure as one to predict
    last: np.ndarray  # the last exposure in the past of each, or -1
    designed: bool  # the log has propensities, or marks its random rows

    def first(self, most: int) -> Self:
        """At most this many rows. Each step along the histories takes time, so the longest few are cut."""
        visits = self.log.visits.take(np.arange(len(self.last))[:most])
        rows = np.flatnonzero(visits.positions() <= np.quantile(visits.lengths(), 0.99))
        last = np.where(self.last[rows] < 0, -1, np.searchsorted(rows, self.last[rows]))
        return self._replace(
            log=self.log.part(rows, torch.device("cpu")), weight=self.weight[rows], last=last
        )


class RepeatSampler:
    """Keeps the users with the lowest fold keys as the rows go by, in whatever order they come.

    Users with one exposure are kept too, because those who come back are not like the rest.
    """

    def __init__(self, profile: Profile, seed: int) -> None:
        self.dated, self.seed, self.highest = profile.timeline is not None, seed, np.iinfo(np.int64).max
        self.most = (
            min(HISTORY.sample_rows, HISTORY.sample_cells // len(profile.features)) // collectives.count()
        )
        self.kept: list[pd.DataFrame] = []

    def sift(self, batches: Iterable[Table]) -> Iterator[Table]:
        """Yields the rows that were left to chance. The others are only part of a history."""
        for batch in batches:
            if self.dated:
                self._keep(batch)
            yield left_to_chance(batch)

    def repeats(self, predictor: Predictor) -> Repeats | None:
        """Every worker gets the whole sample."""
        if not self.dated:
            return None
        table = pd.concat(collectives.gather(self._trim()), ignore_index=True)
        log, weights = prepared_log(predictor, table), Weights.of(predictor.coder.treatment, table)
        weight = np.where(log.by_rule, 1, weights.inverse_propensity[log.rows]) * weights.importance[log.rows]
        last = last_closed(log.visits, log.visits, predictor.spec.profile.window)
        return Repeats(log, weight, last, bool(table[columns.PROPENSITY].notna().any() or log.by_rule.any()))

    def _keep(self, batch: Table) -> None:
        keys = fold_keys(np.asarray(batch[columns.USER_HASH]), self.seed)
        wanted = keys <= self.highest
        if wanted.sum() > self.most:  # spares copying a large batch
            wanted &= keys <= np.unique(keys)[: self.most][-1]
        rows = rows_of(batch, wanted)
        frame = rows if isinstance(rows, pd.DataFrame) else rows.to_pandas()
        self.kept.append(frame.assign(**{columns.USER_HASH: keys[wanted]}))
        if sum(map(len, self.kept)) > 2 * self.most:
            self._trim()

    def _trim(self) -> pd.DataFrame:
        order = [columns.USER_HASH, columns.TIME, columns.OUTCOME]
        rows = pd.concat(self.kept, ignore_index=True).sort_values(order)
        rows = rows.groupby(columns.USER_HASH).tail(HISTORY.longest)
        if len(rows) > self.most:
            self.highest = rows[columns.USER_HASH].iloc[self.most] - 1
        self.kept = [rows[rows[columns.USER_HASH] <= self.highest]]
        return self.kept[0]
