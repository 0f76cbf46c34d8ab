"""Everything that depends on the order of a user's rows in time.

Each is one sorted pass over the user's rows. A join on the user alone would pair every exposure with
every snapshot or event, and so grow with the square of the history.
"""

import math
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from disco.data import columns
from disco_jobs.reading.input_tables import KEY

MILLISECONDS_A_DAY = 86_400_000
MAX_BROADCAST_ROWS = 3_000_000
LISTED_ID = "disco_listed_id"  # the id in the type that the users table gives it
KNOWN_USER = "disco_known_user"
SNAPSHOT = "disco_snapshot"  # its `snapshot_id`; null if there is none
SNAPSHOT_TIME = "disco_snapshot_time"
_IS_SNAPSHOT = "disco_is_snapshot"
_INSTANT = "disco_instant"


def up_to(rows: DataFrame, today: float) -> DataFrame:
    """Hides later rows. Those with no time stay, for the gate to see."""
    return rows.filter(F.col(columns.TIME).isNull() | (F.col(columns.TIME) <= today))


def snapshot_id() -> Column:
    return F.xxhash64(columns.USER_HASH, columns.TIME)


def with_snapshots(exposures: DataFrame, users: DataFrame) -> DataFrame:
    """An as-of join: finds the last snapshot strictly before each exposure, or an undated one."""
    snapshot, is_snapshot, time = F.col(SNAPSHOT), F.col(_IS_SNAPSHOT), F.col(columns.TIME)
    carried = F.struct(columns.USER_ID, time, snapshot_id().alias(SNAPSHOT))
    snapshots = users.select(KEY, time, carried.alias(SNAPSHOT))
    instant = F.coalesce(time, F.when(snapshot.isNotNull(), -math.inf).otherwise(math.inf))
    rows = exposures.unionByName(snapshots, allowMissingColumns=True)
    rows = rows.withColumns({_IS_SNAPSHOT: snapshot.isNotNull(), _INSTANT: instant})
    # At equal times the exposure comes first, and so does not see the snapshot.
    order = Window.partitionBy(KEY).orderBy(_INSTANT, is_snapshot)
    so_far = order.rowsBetween(Window.unboundedPreceding, 0)
    whole = order.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    repeats_time = F.lag(is_snapshot).over(order) & F.lag(time).over(order).eqNullSafe(time)
    joined = (
        rows.withColumn(columns.TWIN_SNAPSHOT, F.when(is_snapshot, repeats_time.eqNullSafe(True)))
        .withColumns(
            {
                KNOWN_USER: F.max(is_snapshot).over(whole),
                columns.TWIN_SNAPSHOT: F.last(columns.TWIN_SNAPSHOT, ignorenulls=True).over(so_far),
                SNAPSHOT: F.last(snapshot, ignorenulls=True).over(so_far),
            }
        )
        .filter(~is_snapshot)
    )
    found = {LISTED_ID: columns.USER_ID, SNAPSHOT_TIME: columns.TIME, SNAPSHOT: SNAPSHOT}
    return joined.withColumns({new: snapshot[name] for new, name in found.items()}).drop(
        _INSTANT, _IS_SNAPSHOT
    )


def with_event_outcomes(
    exposures: DataFrame,
    events: DataFrame,
    measure: str,
    window: float,
    dates_only: bool,
    sides: Sequence[str],
) -> DataFrame:
    """The outcome from the user's events at or after the exposure, and before its window closes.

    If events have only dates, the window opens at midnight, or it would miss what the offer did that day.
    Those of the `sides` that the events hold are added up over the same window.
    """
    summed = [columns.VALUE, *(name for name in sides if name in events.columns)]
    # Decimals add up to the same total in any order.
    sums = (F.sum(F.col(name).try_cast("decimal(28, 9)")).alias(name) for name in summed)
    # One row for each instant keeps the frames short when times are whole days.
    amounts = events.filter(F.col(KEY).isNotNull()).groupBy(KEY, columns.TIME).agg(*sums)
    within = Window.partitionBy(KEY).orderBy(_INSTANT).rangeBetween(0, _milliseconds(window) - 1)
    totals = {name: F.coalesce(F.sum(name).over(within).cast("double"), F.lit(0.0)) for name in summed}
    total = totals.pop(columns.VALUE)
    return (
        exposures.withColumn("disco_is_exposure", F.lit(True))
        .unionByName(amounts, allowMissingColumns=True)
        .withColumn(_INSTANT, F.floor(columns.TIME) * MILLISECONDS_A_DAY if dates_only else _instant())
        .withColumns({columns.OUTCOME: F.signum(total) if measure == "any" else total, **totals})
        .filter("disco_is_exposure")
        .drop("disco_is_exposure", columns.VALUE, _INSTANT)
    )


def join_method(keys: int) -> str:
    """The hint for a table of this many keys. A broadcast saves shuffling the other table."""
    return "broadcast" if keys <= MAX_BROADCAST_ROWS else "merge"


def _instant() -> Column:
    # Whole milliseconds, because days as a float cannot hold microseconds exactly.
    return F.round(F.col(columns.TIME) * MILLISECONDS_A_DAY).cast("long")


def _milliseconds(days: float) -> int:
    return max(round(days * MILLISECONDS_A_DAY), 1)
