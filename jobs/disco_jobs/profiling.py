"""Counts the prepared exposures, and describes the training split."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from disco import columns
from disco.config import Config
from disco.drift import follows_calendar
from disco.errors import DataError
from disco.labels import label_of
from disco.limits import MAX_ARMS
from disco.preparation import Reason
from disco.profile import Profile, Treatment, describe_features, describe_numbers, describe_outcome
from disco.spark_text import in_sample


@dataclass(frozen=True)
class Counts:
    left_out: Counter[str]
    holdout: int
    training: int
    arms: dict[str, int]  # training rows, the control first
    certain_arms: tuple[str, ...]  # given only with propensity 1

    @property
    def logged(self) -> int:
        return self.left_out.total() + self.holdout + self.training


def count_rows(logged: DataFrame, config: Config) -> Counts:
    reason = F.col(columns.LEFT_OUT)
    arm = F.when(reason.isNull() | (reason == Reason.CERTAIN.value), F.col(columns.ARM))
    most_groups = 2 * (2 * (MAX_ARMS + 1) + len(Reason))
    groups = logged.groupBy(reason, columns.HOLDOUT, arm).count().limit(most_groups + 1).collect()

    left_out: Counter[str] = Counter()
    arms: Counter[str | None] = Counter()
    holdout = 0
    for why, held_out, label, rows in groups:
        if why:
            left_out[why] += rows
        else:
            arms[label] += 0 if held_out else rows
            holdout += rows if held_out else 0
    labels = sorted({label for _, _, label, _ in groups if label is not None})
    if len(labels) > MAX_ARMS:
        raise DataError(
            f"exposures: column {config.exposures.treatment_columns[0]!r} has more than {MAX_ARMS} arms, "
            f"such as {', '.join(map(repr, labels[:3]))}. For a numeric treatment, name the [offers]."
        )
    order = config.doses or [_control(config, labels), *(label for label in labels if label in arms)]
    certain = tuple(label for label in labels if label not in order)
    return Counts(left_out, holdout, arms.total(), {label: arms[label] for label in order}, certain)


def describe_training(
    exposures: DataFrame, config: Config, categorical: tuple[str, ...], counts: Counts
) -> Profile | None:
    """Counts are exact; distributions come from a sample that is chosen by hash."""
    training = exposures.filter(~F.col(columns.HOLDOUT))
    outcome = F.col(columns.OUTCOME)
    [exact] = training.agg(
        F.min(outcome).alias("lowest"),
        F.every(outcome.isin(0, 1)).alias("binary"),
        F.count_if(outcome == 0).alias("zeros"),
    ).collect()
    if exact.lowest is None or not np.isfinite(exact.lowest):
        return None
    chosen = in_sample((columns.USER_HASH, columns.TIME), counts.training, len(config.features))
    sample = training.filter(chosen).toArrow().to_pandas()
    if sample.empty:
        return None

    names, arms = config.exposures.treatment_columns, tuple(counts.arms)
    if config.offers:
        doses = (describe_numbers(name, sample[columns.dose(i)].to_numpy()) for i, name in enumerate(names))
        offers = tuple(config.doses.values())
        treatment = Treatment(columns=names, arms=arms, doses=tuple(doses), offers=offers)
    else:
        shares = tuple(rows / counts.training for rows in counts.arms.values())
        treatment = Treatment(columns=names, arms=arms, shares=shares)
    in_order = sample.sort_values([columns.TIME, columns.USER_HASH])
    dated = config.features if config.exposures.time else ()
    return Profile(
        calendar=tuple(name for name in dated if follows_calendar(in_order[name])),
        rows=counts.training,
        features=describe_features(sample, config.features, categorical),
        treatment=treatment,
        outcome=describe_outcome(
            config.exposures.outcome,
            sample[columns.OUTCOME].to_numpy(),
            lowest=exact.lowest,
            binary=exact.binary,
            zeros=exact.zeros / counts.training,
        ),
    )


def _control(config: Config, labels: list[str]) -> str:
    """The config may spell the control as the CSV does, "False" or "0.0", where the arm is "false" or "0"."""
    given = label_of(config.exposures.control_label)
    as_read = given.lower() if given.lower() in ("true", "false") else given.removesuffix(".0")
    return as_read if given not in labels and as_read in labels else given
