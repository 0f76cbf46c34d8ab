"""Gives each exposure the features that its user had then.

Ids and times decide which snapshot that is. The wide rows are read afterwards, and only those chosen.
"""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from disco.data import columns
from disco.data.spark_text import quoted
from disco_jobs.joins import timeline
from disco_jobs.joins.dated_users import DatedTable

Users = DataFrame | DatedTable

KEYS = [columns.USER_HASH, timeline.SNAPSHOT]
MANY_SNAPSHOTS = 8  # for each user; fewer are sorted sooner than the recent ones are found
_PERIOD = "disco_period"


def candidates(exposures: DataFrame, users: Users) -> DataFrame:
    """Rows of `users`, among which is the last one before each exposure.

    Cut time into periods of the usual gap between snapshots. If a user has a row in the period before an
    exposure's, the last row is in one of those two. Other users need all their rows.
    """
    [(count, first)] = exposures.agg(F.count("*"), F.min(columns.TIME)).collect()

    def join(rows: DataFrame, keys: DataFrame, how: str, each: int = 1) -> DataFrame:
        return rows.join(keys.hint(timeline.join_method(each * count)), keys.columns, how)

    if isinstance(users, DataFrame):
        return join(users, exposures.select(columns.USER_HASH), "left_semi")
    gap = users.history.layout == "snapshots" and users.history.usual_gap
    if not (gap and first is not None and users.rows_per_user > MANY_SNAPSHOTS):
        return join(users.rows, exposures.select(columns.USER_HASH), "left_semi")

    def period(back: int) -> Column:
        return F.xxhash64(columns.USER_HASH, F.floor(F.col(columns.TIME) / gap) - back)

    rows = users.since(first - 3 * gap).filter(F.col(columns.TIME).isNotNull()).withColumn(_PERIOD, period(0))
    wanted = exposures.select(F.explode(F.array(period(0), period(1))).alias(_PERIOD))
    recent = join(rows, wanted, "left_semi", each=2)
    found = recent.select(_PERIOD).distinct()
    others = join(exposures.withColumn(_PERIOD, period(1)), found, "left_anti", each=2).select(
        columns.USER_HASH
    )
    return join(recent.drop(_PERIOD), others, "left_anti").unionByName(join(users.rows, others, "left_semi"))


def of_snapshots(exposures: DataFrame, users: Users, features: list[str]) -> DataFrame:
    """A row for each SNAPSHOT that `exposures` name, with KEYS, UNREADABLE and the features."""
    [(count, days, twins)] = exposures.agg(
        F.count("*"), F.collect_set(F.floor(timeline.SNAPSHOT_TIME)), F.some(columns.TWIN_SNAPSHOT)
    ).collect()
    rows = users if isinstance(users, DataFrame) else users.on(days)
    # As a filter, unlike a join, this runs before the cells are converted.
    chosen = exposures.select(timeline.SNAPSHOT).hint(timeline.join_method(count))
    rows = rows.filter(timeline.snapshot_id().isin(chosen)).withColumn(
        timeline.SNAPSHOT, timeline.snapshot_id()
    )
    rows = rows.select(*KEYS, columns.UNREADABLE, *map(quoted, features))
    # The gate refuses twins, but they must not multiply the exposures first.
    return rows.dropDuplicates(KEYS) if twins else rows
