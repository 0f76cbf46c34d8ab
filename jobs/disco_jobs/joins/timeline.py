"""Everything that depends on the order of a user's rows in time.

Each is one sorted pass over the user's rows. A join on the user alone would pair every exposure with
every snapshot or event, and so grow with the square of the history.
"""

import math
from collections.abc import Mapping, Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from disco.data import columns
from disco.data.spark_text import quoted
from disco_jobs.reading.inputs import KEY

MILLISECONDS_A_DAY = 86_400_000
MAX_BROADCAST_ROWS = 3_000_000
LISTED_ID = "disco_listed_id"  # the id in the type that the users table gives it
KNOWN_USER = "disco_known_user"
HAS_SNAPSHOT = "disco_has_snapshot"
_SNAPSHOT = "disco_snapshot"
OWN_LAST = "disco_own_last"
_INSTANT = "disco_instant"


def up_to(rows: DataFrame, today: float) -> DataFrame:
    """Hides later rows. Those with no time stay, for the gate to see."""
    return rows.filter(F.col(columns.TIME).isNull() | (F.col(columns.TIME) <= today))


def newest(rows: DataFrame, tie_break: str) -> DataFrame:
    """Each user's last row."""
    order = Window.partitionBy(KEY).orderBy(F.col(columns.TIME).desc(), tie_break)
    return (
        rows.withColumn("disco_rank", F.row_number().over(order)).filter("disco_rank = 1").drop("disco_rank")
    )


def stragglers(users: DataFrame, last_time: float | None) -> DataFrame:
    """The users who are missing from the table's last snapshot, with the time of their own last one."""
    own_last = users.groupBy(KEY).agg(F.max(columns.TIME).alias(OWN_LAST))
    return own_last.filter(F.col(OWN_LAST) < F.lit(last_time))


def latest_snapshots(users: DataFrame, last_time: float | None, stragglers: DataFrame) -> DataFrame:
    """Rows that tie all stay, as do those with no time, for the gate to see."""
    time = F.col(columns.TIME)
    rows = users.join(_sent_if_small(stragglers), KEY, "left")
    return rows.filter(time.isNull() | (time == F.coalesce(OWN_LAST, F.lit(last_time))))


def of_exposed(users: DataFrame, exposures: DataFrame) -> DataFrame:
    return users.join(_sent_if_small(exposures.select(columns.USER_HASH)), columns.USER_HASH, "left_semi")


def with_snapshots(exposures: DataFrame, users: DataFrame, features: Sequence[str]) -> DataFrame:
    """Adds the features of the latest snapshot strictly before each exposure. An undated one always is."""
    snapshot, is_snapshot, time = F.col(_SNAPSHOT), F.col("disco_is_snapshot"), F.col(columns.TIME)
    carried = F.struct(columns.USER_ID, columns.UNREADABLE, *map(quoted, features))
    rows = exposures.unionByName(
        users.select(KEY, time, carried.alias(_SNAPSHOT)), allowMissingColumns=True
    ).withColumns(
        {
            "disco_is_snapshot": snapshot.isNotNull(),
            _INSTANT: F.coalesce(time, F.when(snapshot.isNotNull(), -math.inf).otherwise(math.inf)),
        }
    )
    # At equal times the exposure comes first, and so does not see the snapshot.
    order = Window.partitionBy(KEY).orderBy(_INSTANT, is_snapshot)
    so_far = order.rowsBetween(Window.unboundedPreceding, 0)
    whole = order.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    repeats_time = F.lag(is_snapshot).over(order) & (F.lag(time).over(order) == time)
    joined = (
        rows.withColumn(columns.TWIN_SNAPSHOT, F.when(is_snapshot, repeats_time.eqNullSafe(True)))
        .withColumns(
            {
                KNOWN_USER: F.max(is_snapshot).over(whole),
                columns.TWIN_SNAPSHOT: F.last(columns.TWIN_SNAPSHOT, ignorenulls=True).over(so_far),
                _SNAPSHOT: F.last(snapshot, ignorenulls=True).over(so_far),
            }
        )
        .filter(~is_snapshot)
    )
    own, theirs = F.col(columns.UNREADABLE), snapshot[columns.UNREADABLE]
    return joined.withColumns(
        {
            HAS_SNAPSHOT: snapshot.isNotNull(),
            LISTED_ID: snapshot[columns.USER_ID],
            columns.UNREADABLE: F.coalesce(F.concat(own, theirs), own, theirs),
            **{name: snapshot[name] for name in features},
        }
    ).drop(_SNAPSHOT, _INSTANT, "disco_is_snapshot")


def with_event_outcomes(exposures: DataFrame, events: DataFrame, measure: str, window: float) -> DataFrame:
    """The outcome from the user's events at or after the exposure, and before its window closes."""
    # Decimals add up to the same total in any order.
    amounts = events.filter(F.col(KEY).isNotNull()).select(
        KEY, columns.TIME, F.col(columns.VALUE).try_cast("decimal(28, 9)").alias(columns.VALUE)
    )
    # One row for each instant keeps the frames short when times are whole days.
    amounts = amounts.groupBy(KEY, columns.TIME).agg(F.sum(columns.VALUE).alias(columns.VALUE))
    within = Window.partitionBy(KEY).orderBy(_INSTANT).rangeBetween(0, _milliseconds(window) - 1)
    total = F.coalesce(F.sum(columns.VALUE).over(within).cast("double"), F.lit(0.0))
    return (
        exposures.withColumn("disco_is_exposure", F.lit(True))
        .unionByName(amounts, allowMissingColumns=True)
        .withColumn(_INSTANT, _instant())
        .withColumn(columns.OUTCOME, F.signum(total) if measure == "any" else total)
        .filter("disco_is_exposure")
        .drop("disco_is_exposure", columns.VALUE, _INSTANT)
    )


def with_next(exposures: DataFrame, names: Mapping[str, str], window: float | None) -> DataFrame:
    """Adds columns of the user's next exposure, each under the name that `names` gives it.

    That is the first one after this one's window has closed: windows that overlap count the same
    orders twice, and shared luck would pass for a trait.
    """
    gap = _milliseconds(window or 0)
    later = Window.partitionBy(columns.USER_HASH).orderBy(F.col(_INSTANT).desc())
    following = F.last(F.struct(*names)).over(later.rangeBetween(Window.unboundedPreceding, -gap))
    return (
        exposures.withColumn(_INSTANT, _instant())
        .withColumn("disco_next", F.when(F.col(_INSTANT).isNotNull(), following))
        .withColumns({target: F.col("disco_next")[name] for name, target in names.items()})
        .drop("disco_next", _INSTANT)
    )


def _sent_if_small(keys: DataFrame) -> DataFrame:
    """Sending the keys to every task saves shuffling the users' wide rows."""
    return keys.hint("broadcast" if keys.count() <= MAX_BROADCAST_ROWS else "merge")


def _instant() -> Column:
    # Whole milliseconds, because days as a float cannot hold microseconds exactly.
    return F.round(F.col(columns.TIME) * MILLISECONDS_A_DAY).cast("long")


def _milliseconds(days: float) -> int:
    return max(round(days * MILLISECONDS_A_DAY), 1)
