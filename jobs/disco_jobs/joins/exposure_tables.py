"""The prepared tables that are made from the exposures, and the split into training and holdout rows."""

import hashlib
import math

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from disco.config import Config
from disco.data import columns
from disco.data.preparation import EventSummary, Reason
from disco.data.spark_text import quoted
from disco_jobs.joins import features, timeline
from disco_jobs.joins.events import meets_hole
from disco_jobs.joins.overlaps import is_offer, overlapping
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
    inputs: Inputs,
    users: features.Users | None,
    events: DataFrame | None,
    summary: EventSummary | None,
    config: Config,
    today: float,
) -> DataFrame:
    """Every exposure, with its outcome, its user's snapshot, and the reason if it is left out."""
    section, rows, time = config.exposures, inputs.exposures, F.col(columns.TIME)
    window = section.outcome_window_days or 0
    if events and summary and section.events:
        measure, sides = section.events.measure, [*map(columns.side, config.sides)]
        rows = timeline.with_event_outcomes(rows, events, measure, window, summary.dates_only, sides)
    if section.cost:  # a blank is no cost, where no offer was used
        cost, unused = columns.side(section.cost), ~is_offer(config) | (F.col(columns.OUTCOME) == 0)
        rows = rows.withColumn(cost, F.coalesce(cost, F.when(unused, 0.0)))
    reasons = {
        Reason.LATER: time > today,
        Reason.OLD: time < today - (section.training_window_days or math.inf),
        Reason.UNFINISHED: time > today - window,
    }
    if users:
        timely = ~F.coalesce(reasons[Reason.LATER] | reasons[Reason.OLD], F.lit(False))
        snapshots = features.candidates(inputs.exposures.filter(timely), users)
        rows = timeline.with_snapshots(rows, snapshots)
        reasons[Reason.UNKNOWN_USER] = ~F.col(timeline.KNOWN_USER)
        reasons[Reason.NO_SNAPSHOT] = F.col(timeline.SNAPSHOT).isNull()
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


def histories(
    log: DataFrame,
    users: features.Users | None,
    config: Config,
    buckets: int,
    uncompared_arms: tuple[str, ...],
) -> DataFrame:
    """Each user's finished exposures. Their files and order do not depend on the input's order."""
    reason, time = F.col(columns.LEFT_OUT), F.col(columns.TIME)
    finished = log.filter(reason.isNull() | (reason == Reason.CERTAIN.value))
    rows = finished.repartition(buckets, columns.USER_HASH)
    order = [time, F.col(TIE_BREAK).desc(), F.col(columns.PROPENSITY), F.col(columns.RANDOM)]
    # The model knows nothing of an arm that was never compared with the control.
    latest, repeated = ~F.coalesce(F.col(columns.ARM).isin(*uncompared_arms), F.lit(False)), F.lit(False)
    if config.exposures.user_id:
        in_order = Window.partitionBy(columns.USER_HASH).orderBy(*order)
        whole = in_order.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
        rows, place = rows.withColumn("disco_place", F.row_number().over(in_order)), F.col("disco_place")
        latest = place.eqNullSafe(F.max(F.when(latest, place)).over(whole))
        repeated = F.coalesce(F.min(time).over(whole) < F.max(time).over(whole), repeated)
    rows = rows.withColumns({columns.LATEST: latest, columns.REPEATED: repeated})
    if users and config.users:
        # Both sides are in the buckets that they are written in, so the wide rows are shuffled once.
        wide = features.of_snapshots(finished, users, of_users(config)).repartition(
            buckets, columns.USER_HASH
        )
        rows = rows.drop(columns.UNREADABLE).hint("shuffle_hash").join(wide, features.KEYS)
        if config.users.eligible:  # who was eligible then does not matter to training
            rows = _with_faults_in(
                rows, [config.id_column(config.users), config.users.time, *config.features]
            )
    kept = [
        columns.USER_HASH,
        columns.TIME,
        columns.HOLDOUT,
        columns.RANDOM,
        columns.LATEST,
        columns.REPEATED,
    ]
    kept += [
        columns.ARM,
        columns.OUTCOME,
        columns.PROPENSITY,
        *_doses(config),
        *map(columns.side, config.sides),
        *([columns.UNREADABLE] if config.users else []),
    ]
    rows = rows.sortWithinPartitions(columns.USER_HASH, *order)
    return rows.select(_user_id(config), *kept, *map(quoted, of_users(config)))


def of_users(config: Config) -> list[str]:
    """The prepared columns that describe a user."""
    return [*([columns.GROUP] if config.group_column else []), *config.features]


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
