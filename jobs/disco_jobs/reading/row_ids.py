"""Ids and hashes for exposures that have none. The Spark form of `disco.data.duplicate_rows`."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from disco.config import Config
from disco.data import columns
from disco.data.spark_text import quoted
from disco_jobs.reading.parts import PLACE


def with_positions(rows: DataFrame) -> DataFrame:
    """Adds a USER_ID that counts from 0 in the order of the input, without gathering them in one task."""
    earlier = Window.orderBy(PLACE).rowsBetween(Window.unboundedPreceding, -1)
    start = F.coalesce(F.sum("count").over(earlier), F.lit(0)).alias("disco_start")
    starts = rows.groupBy(PLACE).count().select(PLACE, start)
    within = F.row_number().over(Window.partitionBy(PLACE).orderBy("disco_order")) - 1
    return (
        rows.withColumn("disco_order", F.monotonically_increasing_id())
        .join(F.broadcast(starts), PLACE, "inner")
        .withColumn(columns.USER_ID, F.col("disco_start") + within)
        .drop(PLACE, "disco_order", "disco_start")
    )


def content_hash(config: Config, rows: DataFrame) -> Column:
    """A hash of what an exposure says, whoever it belongs to."""
    doses = map(columns.dose, range(len(config.exposures.treatment_columns)))
    return _hash(rows, [columns.TIME, columns.ARM, columns.OUTCOME, *doses, *sorted(config.features)])


def with_row_hashes(config: Config, rows: DataFrame) -> DataFrame:
    """Adds a USER_HASH that twins share. A row's position plays no part, as a file may be reordered."""
    features, content, copies, fewest = (f"disco_{name}" for name in ("alike", "content", "copies", "fewest"))
    alike, identical = Window.partitionBy(features), Window.partitionBy(features, content)
    size = F.when(F.max(F.col(copies) % F.col(fewest)).over(alike) == 0, F.col(fewest)).otherwise(1)
    twin_set = F.ceil(F.row_number().over(identical.orderBy(columns.USER_ID)) / size).cast("int")
    return (
        rows.withColumns({features: _hash(rows, config.features), content: content_hash(config, rows)})
        .withColumn(copies, F.count("*").over(identical))
        .withColumn(fewest, F.min(copies).over(alike))
        .withColumn(columns.USER_HASH, F.xxhash64(content, twin_set))
        .drop(features, content, copies, fewest)
    )


def _hash(rows: DataFrame, names: Sequence[str]) -> Column:
    # xxhash64 skips nulls, which would make (1, null) and (null, 1) the same row.
    return F.xxhash64(*(F.xxhash64(quoted(name)) for name in names if name in rows.columns))
