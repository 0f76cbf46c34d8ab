"""Counts the prepared exposures, and describes the training split."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from disco.config import Config
from disco.data import columns, periods
from disco.data.drift import follows_calendar
from disco.data.periods import Period, uncompared_offers
from disco.data.preparation import Reason
from disco.data.profile import (
    MAX_CAPPED_ROWS,
    Profile,
    assignment_of,
    describe_features,
    describe_outcome,
    describe_treatment,
)
from disco.data.spark_text import in_sample
from disco.errors import DataError
from disco.limits import MAX_ARMS, MIN_ROWS_PER_ARM


@dataclass(frozen=True)
class Counts:
    left_out: Counter[str]
    holdout: int
    training: int
    by_rule: int  # the training and holdout rows that are marked as not random
    arms: dict[str, int]  # random training rows, the control first
    uncompared_arms: tuple[str, ...]  # never given by chance, or never beside the control
    small_arms: dict[str, int]  # those of them that have too few training rows
    periods: tuple[Period, ...]


def count_rows(logged: DataFrame, config: Config) -> Counts:
    reason = F.col(columns.LEFT_OUT)
    arm = F.when(reason.isNull() | (reason == Reason.CERTAIN.value), F.col(columns.ARM))
    most_groups = 4 * (2 * (MAX_ARMS + 1) + len(Reason))
    groups = (
        logged.groupBy(reason, columns.HOLDOUT, columns.RANDOM, arm).count().limit(most_groups + 1).collect()
    )

    left_out: Counter[str] = Counter()
    arms: Counter[str | None] = Counter()
    drawn: Counter[str | None] = Counter()
    holdout = by_rule = 0
    for why, held_out, random, label, rows in groups:
        if why:
            left_out[why] += rows
        else:
            arms[label] += 0 if held_out else rows
            drawn[label] += rows if random and not held_out else 0
            holdout += rows if held_out else 0
            by_rule += 0 if random else rows
    labels = sorted({label for *_, label, _ in groups if label is not None})
    if len(labels) > MAX_ARMS:
        raise DataError(
            f"exposures: column {config.exposures.treatment_columns[0]!r} has more than {MAX_ARMS} arms, "
            f"such as {', '.join(map(repr, labels[:3]))}. For a numeric treatment, name the [offers]."
        )
    order = [*config.doses] or [_control(config, labels), *(label for label in labels if label in arms)]
    found = (
        _find_periods(logged.filter(reason.isNull()).filter(columns.RANDOM), config)
        if config.exposures.time
        else ()
    )
    alone = {offer for offer in uncompared_offers(found, order) if drawn[offer] >= MIN_ROWS_PER_ARM}
    alone |= {offer for offer in order[1:] if not drawn[offer] and arms[offer] >= MIN_ROWS_PER_ARM}
    small = {offer for offer in order[1:] if drawn[offer] < MIN_ROWS_PER_ARM} - alone
    # A log with no comparison at all keeps its arms, for the gate to refuse.
    if not config.offers and len({*order} - alone - small) > 1:
        order = [label for label in order if label not in alone | small]
    uncompared = tuple(label for label in labels if label not in order)
    arm_rows = {label: drawn[label] for label in order}
    small_arms = {label: drawn[label] for label in uncompared if label in small}
    return Counts(left_out, holdout, arms.total(), by_rule, arm_rows, uncompared, small_arms, found)


def _find_periods(exposures: DataFrame, config: Config) -> tuple[Period, ...]:
    """Counts each arm by the hour, as `disco.data.periods.count_by_hour` does in pandas."""
    hour = F.floor(F.col(columns.TIME) * periods.HOURS_A_DAY)
    arm = F.coalesce(columns.ARM, F.lit(periods.OTHER_DOSE if config.offers else None))
    weight = F.try_divide(F.lit(1.0), F.col(columns.PROPENSITY))
    counts = exposures.groupBy(hour.alias(periods.HOUR), arm.alias(periods.ARM)).agg(
        F.count("*").alias(periods.ROWS),
        # Decimals add up to the same total in any order.
        F.try_sum(weight.try_cast("decimal(28, 9)")).cast("double").alias(periods.WEIGHT),
        F.try_sum((weight * weight).try_cast("decimal(28, 9)")).cast("double").alias(periods.SQUARED_WEIGHT),
    )
    return periods.find_periods(counts.dropna(subset=[periods.HOUR, periods.ARM]).toArrow().to_pandas())


def describe_training(
    exposures: DataFrame, config: Config, categorical: tuple[str, ...], counts: Counts
) -> Profile | None:
    """Counts are exact; distributions come from a sample that is chosen by hash."""
    training = exposures.filter(~F.col(columns.HOLDOUT) & ~F.col(columns.PROPENSITY).eqNullSafe(1))
    outcome = F.col(columns.OUTCOME)
    [exact] = training.agg(
        F.min(outcome).alias("lowest"),
        F.every(outcome.isin(0, 1)).alias("binary"),
        F.count_if(outcome == 0).alias("zeros"),
        F.concat(
            F.min_by(outcome, outcome, MAX_CAPPED_ROWS + 1), F.max_by(outcome, outcome, MAX_CAPPED_ROWS + 1)
        ).alias("tails"),
    ).collect()
    if exact.lowest is None or not np.isfinite(exact.lowest):
        return None
    chosen = in_sample((columns.USER_HASH, columns.TIME), counts.training, len(config.features))
    sample = training.filter(chosen).toArrow().to_pandas()
    if sample.empty:
        return None

    names, assignment = (
        config.exposures.treatment_columns,
        assignment_of(config.exposures.random, counts.by_rule),
    )
    treatment = describe_treatment(names, counts.arms, config.doses, sample, assignment)
    in_order = sample.sort_values([columns.TIME, columns.USER_HASH])
    dated = config.features if config.exposures.time else ()
    return Profile(
        calendar=tuple(name for name in dated if follows_calendar(in_order[name])),
        rows=counts.training,
        timeline=config.timeline,
        cost=config.exposures.cost,
        guardrails=config.guardrails,
        features=describe_features(sample, config.features, categorical),
        treatment=treatment.over(counts.periods),
        outcome=describe_outcome(
            config.exposures.outcome,
            sample[columns.OUTCOME].to_numpy(),
            tails=np.array(exact.tails),
            binary=exact.binary,
            zeros=exact.zeros / counts.training,
        ),
    )


def _control(config: Config, labels: list[str]) -> str:
    given, as_read = config.control_spellings
    return as_read if given not in labels and as_read in labels else given
