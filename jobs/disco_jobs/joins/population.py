"""Tonight's users, from a users table whose rows are dated."""

from collections.abc import Callable

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from disco.data import columns
from disco.data.preparation import DatedUsers
from disco_jobs.joins import timeline
from disco_jobs.joins.snapshots import read_series
from disco_jobs.reading.inputs import KEY

SAMPLE_USERS = 20_000
SAMPLE_ROWS = 500_000
BUCKETS = 1_000_000


def users_tonight(
    users: DataFrame, today: float, change_log: bool | None, save: Callable[[DataFrame], DataFrame]
) -> tuple[DataFrame, DatedUsers]:
    """The latest row of each user who still exists, and what the gate needs to judge the table."""
    time = F.col(columns.TIME)
    [(later, rows, distinct, last_time)] = users.agg(
        F.count_if(time > today),
        F.count_if(time <= today),
        F.approx_count_distinct(F.when(time <= today, F.col(columns.USER_HASH))),
        F.max(F.when(time <= today, time)),
    ).collect()
    users = timeline.up_to(users, today)

    share = min(1, SAMPLE_USERS / max(distinct, 1), SAMPLE_ROWS / max(rows, 1))
    chosen = F.pmod(F.xxhash64(columns.USER_HASH, F.lit("series")), F.lit(BUCKETS)) < share * BUCKETS
    sample = users.filter(chosen & time.isNotNull() & F.col(KEY).isNotNull())
    hashes, times = (part.to_numpy() for part in sample.select(columns.USER_HASH, time).toArrow().columns)
    series = read_series(hashes, times, today, change_log)
    newest = times[times < series.until].max() if (times >= series.until).any() else last_time

    stragglers = save(timeline.stragglers(users, last_time))
    gone = F.col(timeline.OWN_LAST) < series.since
    current = users.filter(time.isNull() | (time >= series.since))
    return timeline.latest_snapshots(current, last_time, stragglers.filter(~gone)), DatedUsers(
        layout=series.layout,
        age_days=None if newest is None else today - newest,
        usual_gap_days=series.usual_gap,
        earlier_users=round(series.earlier_users / share),
        gone_users=stragglers.filter(gone).count(),
        later_rows=later,
    )
