"""The prepare stage: from the input tables to those that `disco.data.columns` describes.

A faulty row is carried through and not dropped, so that the gate can report every fault at once.
"""

import hashlib
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from pathlib import Path

from py4j.protocol import Py4JJavaError  # type: ignore[import-untyped]
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from disco.config import Config
from disco.data import columns
from disco.data.preparation import EventSummary, LeftOut, Preparation, Reason
from disco.data.spark_text import path_to_read, path_to_write, quoted
from disco.errors import ConfigError, DataError
from disco_jobs.joins import timeline
from disco_jobs.joins.events import meets_hole, summarise_events
from disco_jobs.joins.population import users_tonight
from disco_jobs.joins.row_hashes import content_hash
from disco_jobs.profiling import Counts, count_rows, describe_training
from disco_jobs.reading.inputs import KEY, Inputs, read_inputs

# Changing either would put users that a champion trained on into the holdout.
HOLDOUT_ONE_IN = 5
HOLDOUT_SALT = "holdout"
# Ray holds a file at a time in memory.
CELLS_PER_FILE = 10_000_000
MAX_ROWS_PER_FILE = 500_000

TIE_BREAK = "disco_tie_break"  # orders a user's exposures when they have no times

Unused = dict[tuple[str, str], int]  # rows, by table and reason


def prepare(spark: SparkSession, config: Config, as_of: date, folder: Path) -> Preparation:
    """Writes the prepared tables as they would have been at 00:00 UTC on `as_of`."""
    _refuse_undated_features(config)
    with _plain_read_errors():
        inputs = read_inputs(spark, config)
        today = (as_of - date(1970, 1, 1)).days if inputs.last_day is None else inputs.last_day
        events = inputs.events and _save(timeline.up_to(inputs.events, today), folder / "events")
        summary = summarise_events(events, inputs.exposures, today) if events else None
        logged = _save(_log(inputs, events, summary, config, today), folder / "logged")
        counts = count_rows(logged, config)
        left_out = {("exposures", why.value): counts.left_out[why] for why in Reason}
        left_out |= {(table, "filtered out"): rows for table, rows in inputs.filtered_out.items()}
        if inputs.events:
            left_out |= _unused_events(inputs.events, today)
        dated = None
        if inputs.users is None:
            population = _users_of(logged, config, today)
        elif config.users and config.users.time:
            save = partial(_save, path=folder / "stragglers")
            population, dated = users_tonight(inputs.users, today, config.users.change_log, save)
            left_out["users", Reason.LATER.value] = dated.later_rows
            left_out["users", "user not in the newest snapshot"] = dated.gone_users
        else:
            population = inputs.users
        kept = [columns.USER_ID, columns.USER_HASH, columns.ELIGIBLE, columns.UNREADABLE]
        population = _save(population.select(*kept, *map(quoted, config.features)), folder / "population")

    files = math.ceil((counts.training + counts.holdout + 1) * (len(config.features) + 10) / CELLS_PER_FILE)
    exposures = _save(_exposures(logged, config, files), folder / "exposures")
    _save(_latest(logged, config, counts), folder / "latest")
    profile = describe_training(exposures, config, inputs.categorical, counts)
    # pandas reads whole numbers with gaps as floats.
    gappy = [f.name for f in (profile.features if profile else ()) if f.missing]
    return Preparation(
        profile=profile,
        feature_types={
            name: "double" if kind == "long" and name in gappy else kind
            for name, kind in inputs.feature_types.items()
        },
        split=_split(config, inputs),
        categorical=inputs.categorical,
        arm_rows=counts.arms,
        logged_rows=counts.logged,
        training_rows=counts.training,
        holdout_rows=counts.holdout,
        population_rows=population.count(),
        left_out=tuple(
            LeftOut(table=t, reason=why, rows=rows) for (t, why), rows in left_out.items() if rows
        ),
        uncompared_arms=counts.uncompared_arms,
        dated_users=dated,
        events=summary,
    )


def _refuse_undated_features(config: Config) -> None:
    if config.exposures.time and config.users and not (config.users.time or config.users.static):
        raise ConfigError(
            "The exposures are dated and the users table is not, so its features may include what happened "
            "after an offer. Name the column that dates its rows as `time` under [users]. If the features "
            "are the same as before every exposure, add `static = true` under [users]."
        )


def _split(config: Config, inputs: Inputs) -> str:
    """All that the holdout depends on, beside the rows themselves."""
    section = config.exposures
    content = [section.time, section.treatment, config.offers, section.outcome]
    features = [(name, name in inputs.categorical) for name in sorted(config.features)]
    digest = hashlib.sha256(repr((content, features)).encode()).hexdigest()[:16]
    return f"1 in {HOLDOUT_ONE_IN} by " + (
        f"id {section.user_id}" if section.user_id else f"content {digest}"
    )


def _log(
    inputs: Inputs, events: DataFrame | None, summary: EventSummary | None, config: Config, today: float
) -> DataFrame:
    """Every exposure, with its outcome, its features, and the reason if it is left out."""
    section, rows, time = config.exposures, inputs.exposures, F.col(columns.TIME)
    window = section.outcome_window_days or 0
    if events and section.events:
        rows = timeline.with_event_outcomes(rows, events, section.events.measure, window)
    reasons = {
        Reason.LATER: time > today,
        Reason.OLD: time < today - (section.training_window_days or math.inf),
        Reason.UNFINISHED: time > today - window,
    }
    if inputs.users:
        snapshots = timeline.of_exposed(timeline.up_to(inputs.users, today), inputs.exposures)
        if config.users and config.users.eligible:  # who was eligible then does not matter to training
            snapshots = _with_notes_on(
                snapshots, [config.id_column(config.users), config.users.time, *config.features]
            )
        rows = timeline.with_snapshots(rows, snapshots, config.features)
        reasons[Reason.UNKNOWN_USER] = ~F.col(timeline.KNOWN_USER)
        reasons[Reason.NO_SNAPSHOT] = ~F.col(timeline.HAS_SNAPSHOT)
    if summary and section.events and not section.events.complete:
        reasons[Reason.UNCOVERED] = meets_hole(summary.holes, window)
    reasons[Reason.CERTAIN] = F.col(columns.PROPENSITY) == 1
    return rows.withColumns(
        {
            columns.LEFT_OUT: F.coalesce(*(F.when(holds, why.value) for why, holds in reasons.items())),
            columns.HOLDOUT: F.xxhash64(columns.USER_HASH, F.lit(HOLDOUT_SALT)) % HOLDOUT_ONE_IN == 0,
            TIE_BREAK: content_hash(config, rows) if section.user_id and not section.time else F.lit(0),
        }
    )


def _users_of(logged: DataFrame, config: Config, today: float) -> DataFrame:
    """Without a users table, each user is scored as they were at their last exposure, finished or not."""
    users = _last_exposures(timeline.up_to(logged, today), config).withColumn(columns.ELIGIBLE, F.lit(True))
    # A fault in the arm or the outcome does not matter to scoring.
    return _with_notes_on(users, [config.exposures.user_id, *config.features])


def _with_notes_on(rows: DataFrame, names: list[str | None]) -> DataFrame:
    """Forgets unreadable cells in other columns. A note with no column is on the whole row, and stays."""
    notes = F.filter(columns.UNREADABLE, lambda note: note["column"].isin("", *filter(None, names)))
    return rows.withColumn(columns.UNREADABLE, F.when(F.size(notes) > 0, notes))


def _exposures(logged: DataFrame, config: Config, files: int) -> DataFrame:
    """The files, and the order within each, depend on the rows alone."""
    following = {
        columns.ARM: columns.NEXT_ARM,
        columns.OUTCOME: columns.NEXT_OUTCOME,
        columns.PROPENSITY: columns.NEXT_PROPENSITY,
        **{dose: columns.next_dose(position) for position, dose in enumerate(_doses(config))},
    }
    rows = logged.filter(F.col(columns.LEFT_OUT).isNull()).repartition(files, columns.USER_HASH)
    rows = timeline.with_next(rows, following, config.exposures.outcome_window_days)
    rows = rows.sortWithinPartitions(columns.USER_HASH, columns.TIME, TIE_BREAK, columns.PROPENSITY)
    kept = [columns.USER_HASH, columns.TIME, columns.HOLDOUT, *following, *following.values()]
    return rows.select(_user_id(config), *kept, *map(quoted, config.features))


def _latest(logged: DataFrame, config: Config, counts: Counts) -> DataFrame:
    reason = F.col(columns.LEFT_OUT)
    # The model knows nothing of an arm that was never compared with the control.
    unknown_arm = F.coalesce(F.col(columns.ARM).isin(*counts.uncompared_arms), F.lit(False))
    usable = (reason.isNull() | (reason == Reason.CERTAIN.value)) & ~unknown_arm
    rows = _last_exposures(logged.filter(usable), config)
    kept = [columns.ARM, columns.OUTCOME, *_doses(config)]
    return rows.select(_user_id(config), *kept, *map(quoted, config.features))


def _last_exposures(rows: DataFrame, config: Config) -> DataFrame:
    return timeline.newest(rows, TIE_BREAK) if config.exposures.user_id else rows


def _user_id(config: Config) -> Column:
    """Every published table has the ids in one type: that of the users table, if there is one."""
    return F.col(timeline.LISTED_ID if config.users else columns.USER_ID).alias(columns.USER_ID)


def _doses(config: Config) -> list[str]:
    return [columns.dose(i) for i in range(len(config.exposures.treatment_columns))] if config.offers else []


def _unused_events(events: DataFrame, today: float) -> Unused:
    later = F.col(columns.TIME) > today
    [(hidden, anonymous)] = events.agg(F.count_if(later), F.count_if(~later & F.col(KEY).isNull())).collect()
    return {("events", Reason.LATER.value): hidden, ("events", "no user id"): anonymous}


def _save(rows: DataFrame, path: Path) -> DataFrame:
    """Writes the rows, and returns them as read from disk, so that nothing is worked out twice."""
    rows.write.option("maxRecordsPerFile", MAX_ROWS_PER_FILE).parquet(path_to_write(path), mode="overwrite")
    return rows.sparkSession.read.schema(rows.schema).parquet(path_to_read(path))


@contextmanager
def _plain_read_errors() -> Iterator[None]:
    """Spark finds a damaged file only when a job reaches it, and says so inside a Java stack trace."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        if re.search(r"\[[\w.]*DATETIME\w*_PATTERN[\w.]*\]", str(error)):
            raise ConfigError("time_format must be a Spark pattern, such as 'dd/MM/yyyy HH:mm'.") from None
        unreadable = "FAILED_READ_FILE|CANNOT_READ_FILE|PARQUET_TYPE|CONFLICTING_|COLUMN_ALREADY_EXISTS"
        if found := re.search(rf"\[(?:{unreadable})[\w.]*\] (.*?)(?: SQLSTATE|$)", str(error), re.MULTILINE):
            raise DataError(f"An input table cannot be read. {found[1]}") from None
        raise
