"""The validate stage: every check on the prepared tables, with all faults reported together."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from disco import columns
from disco.checks import Check, GateResult
from disco.config import Config
from disco.config.gate import ALLOWABLE_CHECKS
from disco.drift import Drift, measure_drift
from disco.preparation import Preparation, Reason
from disco.profile import Numeric, Profile
from disco.spark_text import in_sample, path_to_read, quoted
from disco_validation import experiment, features, suites


def validate(
    spark: SparkSession,
    config: Config,
    folder: Path,
    preparation: Preparation,
    champion: Profile | None,
    last_population: int | None = None,
) -> GateResult:
    """Faults in the data are returned, not raised: which of them end the night is the caller's choice."""
    population = _read(spark, folder / "population")
    drift = _measure_drift(population, config, preparation, champion)
    checks = [
        *_training_checks(spark, config, folder, preparation),
        *_scoring_checks(population, config, preparation, drift),
    ]
    return GateResult(checks=tuple(_with_allowance(check, config) for check in checks), drift=tuple(drift))


def _training_checks(
    spark: SparkSession, config: Config, folder: Path, preparation: Preparation
) -> Iterator[Check]:
    section, profile = config.exposures, preparation.profile
    logged = _read(spark, folder / "logged")
    reason = F.col(columns.LEFT_OUT)
    finished = logged.filter(reason.isNull() | ~reason.isin(*map(str, Reason.untimely())))
    exposures = logged.filter(reason.isNull())

    yield experiment.check_size(preparation)
    yield from suites.check_exposures(finished, config)
    if config.users:
        yield experiment.check_join(finished, preparation, config)
    if section.events and section.outcome_window_days:
        events = _read(spark, folder / "events")
        yield from suites.check_events(events, config)
        yield from experiment.check_event_span(exposures, events, section.outcome_window_days)
    if profile is None:
        return

    if config.offers:
        yield from experiment.check_offers(preparation, profile)
    else:
        yield from experiment.check_arms(preparation, config)
    if section.propensity and not config.offers:
        yield experiment.check_arm_shares(exposures, section.propensity)
    yield experiment.check_outcome_varies(profile)
    yield from experiment.check_levels(exposures, preparation)

    keys = (columns.USER_HASH, columns.TIME)
    wanted = [*keys, columns.ARM, columns.OUTCOME, columns.PROPENSITY]
    wanted += [columns.dose(0)] if config.offers else []
    sample = _sample(exposures, keys, preparation.exposure_rows, config, wanted)
    # Rows that share their keys would otherwise be in the order of the input.
    sample = sample.sort_values(wanted, ignore_index=True)
    yield from features.check_balance(sample, config)
    yield from features.check_leaks(sample, config)


def _scoring_checks(
    population: DataFrame, config: Config, preparation: Preparation, drift: list[Drift]
) -> Iterator[Check]:
    table = "users" if config.users else "population"
    anyone = preparation.population_rows > 0
    message = (
        "There are users to score." if anyone else "there is no user to score on or before the as-of date."
    )
    yield Check(table=table, name="rows", passed=anyone, message=message, stops="scoring")
    yield from suites.check_population(population, config)
    broken = [entry for entry in drift if entry.broken]
    for entry in broken:
        message = f"column {entry.feature!r} {entry.broken}."
        yield Check(
            table=table, name=f"drift:{entry.feature}", passed=False, message=message, stops="scoring"
        )
    if drift and not broken:
        message = "Every feature means what it did in training."
        yield Check(table=table, name="drift", passed=True, message=message, stops="scoring")


def _measure_drift(
    population: DataFrame, config: Config, preparation: Preparation, champion: Profile | None
) -> list[Drift]:
    """Against the champion's training rows; for a feature that is new to it, against tonight's."""
    trained = {f.name: f for f in (preparation.profile.features if preparation.profile else ())}
    for feature in champion.features if champion else ():
        relabelled = isinstance(feature, Numeric) and feature.name in config.categorical
        if feature.name in config.features and not relabelled:
            trained[feature.name] = feature
    sample = _sample(population, (columns.USER_HASH,), preparation.population_rows, config, [])
    drift = [] if sample.empty else [measure_drift(was, sample[name]) for name, was in trained.items()]
    return sorted(drift, key=lambda entry: (entry.broken is None, -entry.distance))


def _with_allowance(check: Check, config: Config) -> Check:
    kind = check.name.partition(":")[0]
    if check.passed or not check.stops or kind not in ALLOWABLE_CHECKS:
        return check
    if {kind, check.name} & set(config.gate.allow):
        return check.model_copy(update={"stops": None})
    advice = f" If that is intended, add {check.name!r} to `allow` under [gate]."
    return check.model_copy(update={"message": check.message + advice})


def _read(spark: SparkSession, path: Path) -> DataFrame:
    return spark.read.parquet(path_to_read(path))


def _sample(
    rows: DataFrame, keys: tuple[str, ...], count: int, config: Config, own: list[str]
) -> pd.DataFrame:
    chosen = rows.filter(in_sample(keys, count, len(config.features)))
    sample: pd.DataFrame = chosen.select(*own, *map(quoted, config.features)).toArrow().to_pandas()
    return sample
