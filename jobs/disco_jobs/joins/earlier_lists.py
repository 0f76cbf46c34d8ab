"""Joins the lists of earlier nights to tonight's users and to the log. `disco.data.lists` has the result."""

import math
from collections.abc import Sequence
from datetime import date
from functools import reduce

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from disco.config import Config
from disco.data import columns, lists
from disco.data.lists import PublishedList
from disco.data.preparation import Reason
from disco.data.spark_text import path_to_read, quoted
from disco_jobs.joins import timeline
from disco_jobs.joins.overlaps import is_offer
from disco_jobs.reading.input_tables import KEY

ID = "disco_id"  # the id as text, spelt as the published tables spell it
AGE = "disco_age"  # whole days before tonight
PROPENSITY_ROUNDING = 0.00501  # a log may keep two decimals
FIRST_MIDNIGHT = 10 / 24  # a date begins this far into the UTC day before, at UTC+14


def read_lists(spark: SparkSession, published: Sequence[PublishedList], as_of: date) -> DataFrame | None:
    """The rows that are an offer or were randomised."""

    def read(each: PublishedList) -> DataFrame:
        rows = spark.read.parquet(path_to_read(each.assignments))
        # Release 0.2.0 did not publish the baseline.
        baseline = F.col("expected_baseline") if "expected_baseline" in rows.columns else F.lit(None)
        offer = F.col("arm") != each.control
        return rows.filter(offer | (F.col("propensity") < 1)).select(
            F.col("user_id").cast("string").alias(ID),
            F.lit(each.name).alias(lists.LIST),
            F.lit((as_of - each.as_of).days).alias(AGE),
            F.col("arm").alias(columns.ARM),
            offer.alias(lists.OFFER),
            F.col("propensity").alias(columns.PROPENSITY),
            baseline.cast("double").alias(lists.BASELINE),
            F.col("expected_gain").alias(lists.EXPECTED_GAIN),
            F.col("expected_cost").alias(lists.EXPECTED_COST),
        )

    return reduce(DataFrame.unionByName, map(read, published)) if published else None


def with_days_since(
    population: DataFrame, log: DataFrame, listed: DataFrame | None, config: Config, today: float, dated: bool
) -> DataFrame:
    """Logged rows of tonight's own date do not count, so that a rerun does not block itself.

    If times are day numbers, and so not `dated`, today is the last day in the log and its rows do count.
    """
    if not (config.exposures.user_id and (config.exposures.time or listed)):
        return population
    drawn = F.coalesce(F.col(columns.PROPENSITY) != 1, F.lit(True))
    earlier = log.withColumn(AGE, _age(today)).filter(F.col(AGE) >= int(dated))
    recent = _last_seen(earlier, columns.USER_HASH, is_offer(config), drawn, "logged")
    rows, sources = population.join(recent, columns.USER_HASH, "left"), ["logged"]
    if listed:
        recent = _last_seen(listed, ID, F.col(lists.OFFER), drawn, "listed")
        rows = rows.withColumn(ID, F.col(columns.USER_ID).cast("string")).join(recent, ID, "left")
        sources.append("listed")
    none = F.lit(None).cast("int")
    since = (
        F.least(none, *(f"{name}_{each}" for each in sources)).alias(name) for name in lists.PUBLISHED_AS
    )
    return rows.select(*map(quoted, population.columns), *since)


def sent(listed: DataFrame, log: DataFrame, config: Config, today: float) -> DataFrame:
    """Each listed row, with the outcome of the first logged row within its window that agrees with it."""
    reason = F.col(columns.LEFT_OUT)
    finished = reason.isNull() | ~reason.isin(*map(str, (Reason.LATER, Reason.UNFINISHED, Reason.UNCOVERED)))
    published_id = F.col(timeline.LISTED_ID if config.users else columns.USER_ID).cast("string")
    cost = config.exposures.cost
    logged = log.select(
        F.coalesce(published_id, F.col(KEY)).alias(ID),
        columns.ARM,
        _age(today).alias("logged_age"),
        (F.pmod(columns.TIME, F.lit(1)) >= FIRST_MIDNIGHT).alias("may_be_next_date"),
        F.col(columns.PROPENSITY).alias("logged_propensity"),
        F.when(finished, F.col(columns.OUTCOME)).alias(columns.OUTCOME),
        (F.col(columns.side(cost)) if cost else F.lit(None)).cast("double").alias(lists.COST),
    )
    delay = F.col(AGE) - F.col("logged_age")
    gap = F.abs(F.col("logged_propensity") - F.col(columns.PROPENSITY))
    days = math.ceil(config.exposures.outcome_window_days or 1)
    # East of UTC a list is sent on the UTC day before. A user who waits cannot be on that day's list too.
    earliest = F.when(F.col("may_be_next_date") & F.lit(days > 1), -1).otherwise(0)
    agrees = delay.between(earliest, days - 1) & (gap.isNull() | (gap <= PROPENSITY_ROUNDING))
    # A backfilled list may name the same users as a later one. The logged row then came from the later one.
    newest = F.min(AGE).over(Window.partitionBy(ID, "logged_age"))
    outcomes = (
        listed.join(logged, [ID, columns.ARM])
        .filter(agrees)
        .withColumn("newest", newest)
        .filter(F.col(AGE) == F.col("newest"))
        .groupBy(ID, lists.LIST)
        .agg(*(F.max_by(name, "logged_age").alias(name) for name in (columns.OUTCOME, lists.COST)))
    )
    return listed.join(outcomes, [ID, lists.LIST], "left").drop(ID, AGE)


def _age(today: float) -> Column:
    return (math.floor(today) - F.floor(columns.TIME)).try_cast("int")


def _last_seen(rows: DataFrame, key: str, offer: Column, drawn: Column, source: str) -> DataFrame:
    kinds = {lists.SINCE_OFFER: offer, lists.SINCE_DRAW: drawn}
    ages = (F.min(F.when(kind, F.col(AGE))).alias(f"{name}_{source}") for name, kind in kinds.items())
    return rows.filter(offer | drawn).groupBy(key).agg(*ages)
