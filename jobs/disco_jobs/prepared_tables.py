"""The prepare stage: from the input tables to those that `disco.data.columns` describes.

A faulty row is carried through and not dropped, so that the gate can report every fault at once.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import date
from functools import partial
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

from disco.config import Config
from disco.data import columns
from disco.data.lists import PublishedList
from disco.data.preparation import LeftOut, Preparation, Reason
from disco.data.spark_text import path_to_read, path_to_write, quoted
from disco.errors import DataError
from disco_jobs.joins import earlier_lists, exposure_tables, timeline
from disco_jobs.joins.dated_users import DatedTable
from disco_jobs.joins.events import count_unused_events, summarise_events
from disco_jobs.joins.population import users_tonight
from disco_jobs.profiling import count_rows, describe_training
from disco_jobs.reading.input_tables import read_inputs, refuse_undated_features
from disco_jobs.reading.sources import plain_read_errors

# Ray holds a file at a time in memory.
CELLS_PER_FILE = 10_000_000
MAX_ROWS_PER_FILE = 500_000


def prepare(
    spark: SparkSession, config: Config, as_of: date, folder: Path, lists: Sequence[PublishedList] = ()
) -> Preparation:
    """Writes the prepared tables as they would have been at 00:00 UTC on `as_of`."""
    refuse_undated_features(config)
    with plain_read_errors():
        inputs = read_inputs(spark, config)
        today = (as_of - date(1970, 1, 1)).days if inputs.last_day is None else inputs.last_day
        events = inputs.events and _save(timeline.up_to(inputs.events, today), folder / "events")
        summary = summarise_events(events, inputs.exposures, today) if events else None
        users: DataFrame | DatedTable | None = inputs.users
        if inputs.users and config.users and config.users.time:
            users = DatedTable.of(inputs.users, today, config.users.change_log)
        logged = exposure_tables.logged(inputs, users, events, summary, config, today)
        logged = _save(logged, folder / "logged")
        counts = count_rows(logged, config)
        left_out = {("exposures", why.value): counts.left_out[why] for why in Reason}
        left_out |= {(table, "filtered out"): rows for table, rows in inputs.filtered_out.items()}
        if inputs.events:
            left_out |= count_unused_events(inputs.events, today)
        finished = counts.training + counts.holdout + counts.left_out[Reason.CERTAIN]
        cells = (finished + 1) * (len(config.features) + 10)
        # At least one for each core, since the population may be cut into the same buckets.
        buckets = max(math.ceil(cells / CELLS_PER_FILE), spark.sparkContext.defaultParallelism)
        histories = exposure_tables.histories(logged, users, config, buckets, counts.uncompared_arms)
        histories = _save_in_buckets(histories, folder / "exposures", buckets)
        if histories.count() != finished:
            raise DataError("users: the table changed while it was being read. Run the night again.")
        repeats = bool(config.timeline) and not histories.filter(columns.REPEATED).isEmpty()
        if users is None:
            population = exposure_tables.exposed_users(logged, config, today)
        elif isinstance(users, DatedTable):
            population = users_tonight(users, partial(_save, path=folder / "absent_users"))
            left_out["users", Reason.LATER.value] = users.summary.later_rows
            left_out["users", "user not in the newest snapshot"] = users.summary.gone_users
        else:
            population = users
        kept = [columns.USER_ID, columns.USER_HASH, columns.ELIGIBLE, columns.UNREADABLE]
        population = population.select(*kept, *map(quoted, exposure_tables.of_users(config)))
        listed = earlier_lists.read_lists(spark, lists, as_of)
        has_dates = inputs.last_day is None
        population = earlier_lists.with_days_since(population, logged, listed, config, today, has_dates)
        save = partial(_save_in_buckets, buckets=buckets) if repeats else _save
        population = population.repartition(buckets, columns.USER_HASH) if repeats else population
        population = save(population, folder / "population")
        if listed:
            _save(earlier_lists.sent(listed, logged, config, today), folder / "sent")

    profile = describe_training(histories, config, inputs.categorical, counts)
    # pandas reads whole numbers with gaps as floats.
    with_gaps = [f.name for f in (profile.features if profile else ()) if f.missing]
    return Preparation(
        profile=profile,
        feature_types={
            name: "double" if kind == "long" and name in with_gaps else kind
            for name, kind in inputs.feature_types.items()
        },
        split=exposure_tables.describe_split(config, inputs),
        categorical=inputs.categorical,
        arm_rows=counts.arms,
        logged_rows=counts.left_out.total() + counts.holdout + counts.training,
        training_rows=counts.training,
        holdout_rows=counts.holdout,
        population_rows=population.count(),
        left_out=tuple(LeftOut(table=t, reason=why, rows=n) for (t, why), n in left_out.items() if n),
        uncompared_arms=counts.uncompared_arms,
        small_arms=counts.small_arms,
        today=today,
        lists=tuple(each.name for each in lists),
        repeats=repeats,
        dated_users=users.summary if isinstance(users, DatedTable) else None,
        events=summary,
    )


def _save_in_buckets(rows: DataFrame, path: Path, buckets: int) -> DataFrame:
    """Spark drops a repartition that a join has done, so it must not then merge that join's partitions."""
    conf = rows.sparkSession.conf
    fixed = {"spark.sql.adaptive.enabled": "false", "spark.sql.shuffle.partitions": str(buckets)}
    with ExitStack() as restore:
        for key, value in fixed.items():
            restore.callback(conf.set, key, str(conf.get(key)))
            conf.set(key, value)
        return _save(rows, path)


def _save(rows: DataFrame, path: Path) -> DataFrame:
    """Writes the rows, and returns them as read from disk, so that Spark does not compute them twice."""
    # Trying a dictionary on numbers that seldom repeat takes a quarter of the time.
    options = {"maxRecordsPerFile": str(MAX_ROWS_PER_FILE), "parquet.enable.dictionary": "false"}
    options |= {f"parquet.enable.dictionary#{name}": "true" for name, kind in rows.dtypes if kind == "string"}
    rows.write.options(**options).parquet(path_to_write(path), mode="overwrite")
    return rows.sparkSession.read.schema(rows.schema).parquet(path_to_read(path))
