"""A users table whose rows are dated: its layout, and which files hold which days.

Only ids and times are read here, so that the features of a day that the night does not need are never read.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from disco.data import columns
from disco.data.preparation import DatedUsers
from disco_jobs.joins import timeline
from disco_jobs.joins.snapshots import History, classify_history
from disco_jobs.reading.input_tables import FILE, KEY

SAMPLE_ROWS = 500_000


@dataclass(frozen=True)
class DatedTable:
    rows: DataFrame  # up to today
    files: pd.DataFrame  # of each: the `first` and `last` time up to today, and whether a row is `undated`
    history: History
    summary: DatedUsers
    rows_per_user: float

    @classmethod
    def of(cls, users: DataFrame, today: float, change_log: bool | None) -> Self:
        time = F.col(columns.TIME)
        so_far = F.when(time <= today, time)
        by_file = users.groupBy(FILE).agg(
            F.min(so_far).alias("first"),
            F.max(so_far).alias("last"),
            F.count(so_far).alias("rows"),
            F.count_if(time > today).alias("later"),
            F.some(time.isNull()).alias("undated"),
        )
        files, users = by_file.toArrow().to_pandas(), timeline.up_to(users, today)

        share = min(1, SAMPLE_ROWS / max(files["rows"].sum(), 1))
        chosen = F.pmod(F.xxhash64(columns.USER_HASH, F.lit("series")), F.lit(10**6)) / 10**6 < share
        sample = users.filter(chosen & time.isNotNull() & F.col(KEY).isNotNull())
        hashes, times = (part.to_numpy() for part in sample.select(columns.USER_HASH, time).toArrow().columns)
        history = classify_history(hashes, times, today, change_log)
        newest = times[times < history.until].max() if (times >= history.until).any() else files["last"].max()
        last_seen = pd.Series(times).groupby(hashes).max()
        summary = DatedUsers(
            layout=history.layout,
            age_days=None if np.isnan(newest) else today - newest,
            usual_gap_days=history.usual_gap,
            earlier_users=round(history.earlier_users / share),
            gone_users=round((last_seen < history.since).sum() / share),
            later_rows=files["later"].sum(),
        )
        return cls(users, files, history, summary, len(times) / max(len(last_seen), 1))

    def since(self, start: float) -> DataFrame:
        return self._only(F.col(columns.TIME) >= start, self.files["last"] >= start)

    def on(self, days: list[int]) -> DataFrame:
        first, last = np.floor(self.files["first"]), self.files["last"]
        held = np.searchsorted(sorted(days), last, "right") - np.searchsorted(sorted(days), first)
        return self._only(F.floor(columns.TIME).isin(days), pd.Series(held > 0))

    def _only(self, wanted: Column, in_file: pd.Series) -> DataFrame:
        """Rows with no time stay, for the gate to see.

        Spark would skip a partition by its time, but not a file, because the times are converted.
        """
        rows = self.rows.filter(wanted | F.col(columns.TIME).isNull())
        needed = in_file | self.files["undated"]
        return rows if needed.all() else rows.filter(F.col(FILE).isin(self.files[FILE][needed].tolist()))
