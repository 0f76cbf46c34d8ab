"""Finds missing days, repeated loads and misspelt ids in the events. Each would falsify the outcomes."""

import math
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from disco.data import columns
from disco.data.preparation import EventSummary, Hole, Reason
from disco_jobs.joins.event_holes import find_holes
from disco_jobs.reading.input_tables import KEY

EXAMPLES = 3
MIN_RELOADED = 50  # different events in a day; fewer could all repeat by chance


def summarise_events(events: DataFrame, exposures: DataFrame, today: float) -> EventSummary:
    """`events` holds those up to today."""
    events = events.filter(F.col(KEY).isNotNull() & F.col(columns.TIME).isNotNull())
    exposed = exposures.select(KEY).distinct()
    days = _days(events, exposed)
    unexposed = events.groupBy(KEY).count().join(exposed, KEY, "left_anti")
    known = _spellings(exposed).toDF("exposed", "was_prefixed", "spelling")
    # Two different prefixes, as in "guest7" and "user7", are two people.
    alike = (F.col("plain") == F.col("spelling")) & ~(F.col("prefixed") & F.col("was_prefixed"))
    pair = F.when(F.col("exposed").isNotNull(), F.struct(KEY, "exposed"))
    [(unjoined, misspelt, examples)] = (
        _spellings(unexposed)
        .join(known, alike, "left")
        .groupBy(KEY, "count")
        .agg(F.min("exposed").alias("exposed"))
        .agg(F.sum("count"), F.sum(F.when(pair.isNotNull(), F.col("count"))), F.min_by(pair, pair, EXAMPLES))
        .collect()
    )
    return EventSummary(
        holes=_holes(days, today),
        dates_only=all(day.dates_only for day in days),
        reloaded_days=tuple(
            day.day for day in days if day.distinct >= MIN_RELOADED and math.gcd(*day.copies) > 1
        ),
        joined=sum(day.rows for day in days) - (unjoined or 0),
        unjoined=unjoined or 0,
        misspelt=misspelt or 0,
        examples=tuple(map(tuple, examples or ())),
    )


def _days(events: DataFrame, exposed: DataFrame) -> list[Row]:
    """Each day's counts. An event with a value of 0 adds nothing, so it does not cover its day."""
    copies, time = F.col("count"), F.col(columns.TIME)
    filled = F.when(F.col(columns.VALUE) != 0, copies).otherwise(0)
    distinct = events.groupBy(KEY, columns.TIME, columns.VALUE).count()
    by_day = distinct.join(exposed.withColumn("exposed", F.lit(1)), KEY, "left").groupBy(
        F.floor(time).alias("day")
    )
    totals = by_day.agg(
        F.sum(copies).alias("rows"),
        F.sum(filled).alias("filled"),
        F.sum(filled * F.coalesce("exposed", F.lit(0))).alias("of_exposed"),
        F.count("*").alias("distinct"),
        F.collect_set(copies).alias("copies"),
        F.every(time % 1 == 0).alias("dates_only"),
    )
    return totals.orderBy("day").collect()


def _holes(days: Sequence[Row], today: float) -> tuple[Hole, ...]:
    """In all events, and in those of exposed users, which stop if the ids change. Theirs may begin late."""
    everyone, exposed = (
        find_holes({day.day: day[name] for day in days if day[name]}, today)
        for name in ("filled", "of_exposed")
    )
    return tuple(sorted({*everyone, *exposed[1:]}, key=lambda hole: (hole.end, hole.start or 0)))


def count_unused_events(events: DataFrame, today: float) -> dict[tuple[str, str], int]:
    """Rows, by table and reason."""
    later = F.col(columns.TIME) > today
    [(hidden, anonymous)] = events.agg(F.count_if(later), F.count_if(~later & F.col(KEY).isNull())).collect()
    return {("events", Reason.LATER.value): hidden, ("events", "no user id"): anonymous}


def meets_hole(holes: Sequence[Hole], window: float) -> Column:
    """Whether an exposure's outcome window overlaps any of the holes."""
    time = F.col(columns.TIME)
    spans = (
        F.array(F.lit(float("-inf") if hole.start is None else hole.start), F.lit(hole.end)) for hole in holes
    )
    return F.exists(F.array(*spans), lambda span: (time + window > span[0]) & (time < span[1]))


def _spellings(ids: DataFrame) -> DataFrame:
    """Two rows for each id, with and without its prefix, and both without case, padding or leading zeros."""
    text = F.regexp_replace(F.lower(KEY), r"""[\s\u00a0"'{}]|\.0+$""", "")
    text = F.when(text.rlike(r"^[0-9a-f-]{36}$"), F.replace(text, F.lit("-"))).otherwise(text)  # a UUID
    bare = F.regexp_replace(text, r"^[a-z]*[_:#/|]+|^[a-z]+-|^[a-z]+(?=\d+$)", "")
    forms = F.array(*(F.regexp_replace(form, r"^(\D*)0+(?=\d)", "$1") for form in (text, bare)))
    rows = ids.select("*", F.posexplode(forms).alias("prefixed", "plain"))
    return rows.withColumn("prefixed", F.col("prefixed") == 1)
