"""Finds missing days and misspelt ids in the events. Either would be read as outcomes of 0."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from disco.data import columns
from disco.data.preparation import EventSummary, Hole, Reason
from disco_jobs.joins.event_holes import find_holes
from disco_jobs.reading.input_tables import KEY

EXAMPLES = 3


def summarise_events(events: DataFrame, exposures: DataFrame, today: float) -> EventSummary:
    """`events` holds those up to today."""
    events = events.filter(F.col(KEY).isNotNull() & F.col(columns.TIME).isNotNull())
    days = events.groupBy(F.floor(columns.TIME).alias("day")).count().collect()
    by_day = {row["day"]: row["count"] for row in days}

    exposed = exposures.select(KEY).distinct()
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
        holes=tuple(find_holes(by_day, today)),
        joined=sum(by_day.values()) - (unjoined or 0),
        unjoined=unjoined or 0,
        misspelt=misspelt or 0,
        examples=tuple(map(tuple, examples or ())),
    )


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
