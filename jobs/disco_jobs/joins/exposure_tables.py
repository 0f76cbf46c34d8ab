"""The prepared tables that are made from the exposures, and the split into training and holdout rows."""

import hashlib
import math

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from disco.config import Config
from disco.data import columns
from disco.data.preparation import EventSummary, Reason
from disco.data.spark_text import quoted
from disco_jobs.joins import timeline
from disco_jobs.joins.events import meets_hole
from disco_jobs.joins.overlaps import overlapping
from disco_jobs.reading.input_tables import KEY, Inputs
from disco_jobs.reading.row_ids import content_hash

# Changing either would put users that a champion trained on into the holdout.
HOLDOUT_ONE_IN = 5
HOLDOUT_SALT = "holdout"
TIE_BREAK = "disco_tie_break"  # orders a user's exposures when they have no times


def describe_split(config: Config, inputs: Inputs) -> str:
    """All that the holdout depends on, beside the rows themselves."""
    section = config.exposures
    content = [section.time, section.treatment, config.offers, section.outcome]
    features = [(name, name in inputs.categorical) for name in sorted(config.features)]
    digest = hashlib.sha256(repr((content, features)).encode()).hexdigest()[:16]
    basis = f"id {section.user_id}" if section.user_id else f"content {digest}"
    return f"1 in {HOLDOUT_ONE_IN} by {basis}"


def logged(
    inputs: Inputs, events: DataFrame | None, summary: EventSummary | None, config: Config, today: float
) -> DataFrame:
    """Every exposure, with its outcome, its features, and the reason if it is left out."""
    section, rows, time = config.exposures, inputs.exposures, F.col(columns.TIME)
    window = section.outcome_window_days or 0
    if events and summary and section.events:
        rows = timeline.with_event_outcomes(rows, events, section.events.measure, window, summary.dates_only)
    reasons = {
        Reason.LATER: time > today,
        Reason.OLD: time < today - (section.training_window_days or math.inf),
        Reason.UNFINISHED: time > today - window,
    }
    if inputs.users:
        exposed = timeline.broadcast_if_small(inputs.exposures.select(columns.USER_HASH))
        snapshots = timeline.up_to(inputs.users, today).join(exposed, columns.USER_HASH, "left_semi")
        if config.users and config.users.eligible:  # who was eligible then does not matter to training
            used = [config.id_column(config.users), config.users.time, *config.features]
            snapshots = _with_faults_in(snapshots, used)
        rows = timeline.with_snapshots(rows, snapshots, config.features)
        reasons[Reason.UNKNOWN_USER] = ~F.col(timeline.KNOWN_USER)
        reasons[Reason.NO_SNAPSHOT] = ~F.col(timeline.HAS_SNAPSHOT)
    if summary and section.events and not section.events.complete:
        reasons[Reason.UNCOVERED] = meets_hole(summary.holes, window)
    reasons |= overlapping(config, today)
    reasons[Reason.CERTAIN] = F.col(columns.PROPENSITY) == 1
    return rows.withColumns(
        {
            columns.LEFT_OUT: F.coalesce(*(F.when(holds, why.value) for why, holds in reasons.items())),
            columns.HOLDOUT: F.xxhash64(columns.USER_HASH, F.lit(HOLDOUT_SALT)) % HOLDOUT_ONE_IN == 0,
            TIE_BREAK: content_hash(config, rows) if section.user_id and not section.time else F.lit(0),
        }
    )


def exposed_users(log: DataFrame, config: Config, today: float) -> DataFrame:
    """Without a users table, each user is scored as they were at their last exposure, finished or not."""
    users = _last_exposures(timeline.up_to(log, today), config).withColumn(columns.ELIGIBLE, F.lit(True))
    # A fault in the arm or the outcome does not matter to scoring.
    return _with_faults_in(users, [config.exposures.user_id, *config.features])


def _with_faults_in(rows: DataFrame, names: list[str | None]) -> DataFrame:
    """Forgets unreadable cells in other columns. A note with no column is on the whole row, and stays."""
    notes = F.filter(columns.UNREADABLE, lambda note: note["column"].isin("", *filter(None, names)))
    return rows.withColumn(columns.UNREADABLE, F.when(F.size(notes) > 0, notes))


def usable(log: DataFrame, config: Config, files: int) -> DataFrame:
    """The exposures that are not left out. Their files and order do not depend on the input's order."""
    following = {
        columns.ARM: columns.NEXT_ARM,
        columns.OUTCOME: columns.NEXT_OUTCOME,
        columns.PROPENSITY: columns.NEXT_PROPENSITY,
        **{dose: columns.next_dose(position) for position, dose in enumerate(_doses(config))},
    }
    rows = log.filter(F.col(columns.LEFT_OUT).isNull()).repartition(files, columns.USER_HASH)
    rows = timeline.with_next(rows, following, config.exposures.outcome_window_days)
    rows = rows.sortWithinPartitions(
        columns.USER_HASH, columns.TIME, TIE_BREAK, columns.PROPENSITY, columns.RANDOM
    )
    kept = [columns.USER_HASH, columns.TIME, columns.HOLDOUT, columns.RANDOM, *following, *following.values()]
    return rows.select(_user_id(config), *kept, *map(quoted, config.features))


def latest(log: DataFrame, config: Config, uncompared_arms: tuple[str, ...]) -> DataFrame:
    """Each user's last finished exposure."""
    reason = F.col(columns.LEFT_OUT)
    # The model knows nothing of an arm that was never compared with the control.
    unknown_arm = F.coalesce(F.col(columns.ARM).isin(*uncompared_arms), F.lit(False))
    finished = (reason.isNull() | (reason == Reason.CERTAIN.value)) & ~unknown_arm
    rows = _last_exposures(log.filter(finished), config)
    kept = [columns.ARM, columns.OUTCOME, *_doses(config)]
    return rows.select(_user_id(config), *kept, *map(quoted, config.features))


def _last_exposures(rows: DataFrame, config: Config) -> DataFrame:
    if not config.exposures.user_id:
        return rows
    rank = F.row_number().over(Window.partitionBy(KEY).orderBy(F.col(columns.TIME).desc(), TIE_BREAK))
    return rows.withColumn("disco_rank", rank).filter("disco_rank = 1").drop("disco_rank")


def _user_id(config: Config) -> Column:
    """Every published table has the ids in one type: that of the users table, if there is one."""
    return F.col(timeline.LISTED_ID if config.users else columns.USER_ID).alias(columns.USER_ID)


def _doses(config: Config) -> list[str]:
    return [columns.dose(i) for i in range(len(config.exposures.treatment_columns))] if config.offers else []
