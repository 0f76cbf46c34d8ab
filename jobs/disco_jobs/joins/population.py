"""Tonight's users, from a users table whose rows are dated."""

from collections.abc import Callable

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from disco.data import columns
from disco.data.preparation import DatedUsers
from disco_jobs.joins import timeline
from disco_jobs.joins.snapshots import classify_history
from disco_jobs.reading.input_tables import KEY

SAMPLE_USERS = 20_000
SAMPLE_ROWS = 500_000
BUCKETS = 1_000_000
LAST_SEEN = "disco_last_seen"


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
    history = classify_history(hashes, times, today, change_log)
    newest = times[times < history.until].max() if (times >= history.until).any() else last_time

    # Only users without a row at the table's last time need a time of their own, which keeps the join small.
    last_seen = users.groupBy(KEY).agg(F.max(time).alias(LAST_SEEN))
    absent = save(last_seen.filter(F.col(LAST_SEEN) < F.lit(last_time)))
    gone = F.col(LAST_SEEN) < history.since
    current = users.filter(time.isNull() | (time >= history.since))
    current = current.join(timeline.broadcast_if_small(absent.filter(~gone)), KEY, "left")
    # Rows that tie all stay, as do those with no time, for the gate to see.
    return current.filter(time.isNull() | (time == F.coalesce(LAST_SEEN, F.lit(last_time)))), DatedUsers(
        layout=history.layout,
        age_days=None if newest is None else today - newest,
        usual_gap_days=history.usual_gap,
        earlier_users=round(history.earlier_users / share),
        gone_users=absent.filter(gone).count(),
        later_rows=later,
    )
