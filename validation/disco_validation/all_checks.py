"""The validate stage: every check on the prepared tables, with all faults reported together."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from disco.config import Config
from disco.config.gate import ALLOWABLE_CHECKS
from disco.data import columns
from disco.data.faults import outcome_fault, time_fault
from disco.data.gate_result import Check, GateResult
from disco.data.preparation import Preparation, Reason
from disco.data.profile import Profile
from disco.data.spark_text import in_sample, path_to_read, quoted
from disco_validation.checks import experiment, leaks_and_balance, row_suites
from disco_validation.checks.arm_shares import check_arm_shares
from disco_validation.checks.event_coverage import check_event_ids, check_event_span
from disco_validation.checks.feature_drift import check_units, compare_users
from disco_validation.checks.tonights_users import check_users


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
    users = _sample(population, (columns.USER_HASH,), preparation.population_rows, config, [])
    drift, drift_checks = compare_users(users, config, preparation.profile, champion)
    checks = [
        *_training_checks(spark, config, folder, preparation),
        *check_users("users" if config.users else "population", preparation, last_population),
        *row_suites.check_population(population, config),
        *drift_checks,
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
    yield from row_suites.check_exposures(finished, config)
    if config.users:
        yield experiment.check_join(finished, preparation, config)
    if preparation.events:
        yield from row_suites.check_events(_read(spark, folder / "events"), config)
        yield check_event_ids(preparation.events)
        yield check_event_span(preparation.events, preparation)
    if profile is None:
        return

    if config.offers:
        yield from experiment.check_offers(preparation, profile)
    else:
        yield from experiment.check_arms(preparation, config)
    if section.time:
        fault = time_fault(section.time, profile.treatment)
        yield experiment.verdict("side_by_side", "The offers ran side by side with the control.", fault)
    if section.propensity and not config.offers:
        yield check_arm_shares(exposures, section.propensity, profile.treatment.periods)
    yield experiment.verdict("outcome_varies", "The outcome varies.", outcome_fault(profile))
    yield from experiment.check_levels(exposures, preparation)

    keys = (columns.USER_HASH, columns.TIME)
    wanted = [*keys, columns.ARM, columns.OUTCOME, columns.PROPENSITY]
    wanted += [columns.dose(0)] if config.offers else []
    sample = _sample(exposures, keys, preparation.exposure_rows, config, wanted)
    # Rows that share their keys would otherwise be in the order of the input.
    sample = sample.sort_values(wanted, ignore_index=True)
    yield from leaks_and_balance.check_balance(sample, config, profile.treatment)
    yield from leaks_and_balance.check_leaks(sample, config)
    yield from check_units(sample, profile)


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
