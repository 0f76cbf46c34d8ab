"""The validate stage: every check on the prepared tables, with all faults reported together.

To add a check, write a function in `checks/` that returns a `verdict`, and list it in `_all_checks`.
If users may overrule it, add its name to `disco.config.gate.ALLOWABLE_CHECKS`.
"""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from disco.config import Config
from disco.config.gate import ALLOWABLE_CHECKS
from disco.data import columns
from disco.data.gate_result import Check, GateResult, is_allowed
from disco.data.preparation import Preparation, Reason
from disco.data.profile import Profile
from disco.data.spark_text import in_sample, path_to_read, quoted
from disco_validation.checks import (
    arm_shares,
    event_coverage,
    experiment_design,
    feature_drift,
    leaks_and_balance,
    overlapping_windows,
    row_suites,
    tonights_users,
)


def validate(
    spark: SparkSession,
    config: Config,
    folder: Path,
    preparation: Preparation,
    champion: Profile | None,
    last_population: int | None = None,
) -> GateResult:
    """Faults in the data are returned, not raised: which of them end the night is the caller's choice."""
    names = ["logged", "exposures", "population", *(["events"] if preparation.events else [])]
    tables = {name: spark.read.parquet(path_to_read(folder / name)) for name in names}
    users = _sample(tables["population"], (columns.USER_HASH,), preparation.population_rows, config, [])
    drift, drift_checks = feature_drift.compare_users(users, config, preparation.profile, champion)
    checks = [*_all_checks(config, tables, preparation, last_population), *drift_checks]
    return GateResult(checks=tuple(_with_allowance(check, config) for check in checks), drift=tuple(drift))


def _all_checks(
    config: Config, tables: dict[str, DataFrame], preparation: Preparation, last_population: int | None
) -> Iterator[Check]:
    reason, propensity = F.col(columns.LEFT_OUT), config.exposures.propensity
    finished = tables["logged"].filter(reason.isNull() | ~reason.isin(*map(str, Reason.untimely())))
    exposures = tables["exposures"].filter(~F.col(columns.PROPENSITY).eqNullSafe(1))

    yield experiment_design.check_size(preparation)
    yield from row_suites.check_exposures(finished, tables["exposures"], config)
    if config.users:
        yield experiment_design.check_join(finished, preparation, config)
    if preparation.events:
        yield from row_suites.check_events(tables["events"], config)
        yield event_coverage.check_event_ids(preparation.events)
        yield event_coverage.check_event_span(preparation.events, preparation)
        if config.exposures.events and config.exposures.events.measure != "any":
            yield event_coverage.check_event_copies(preparation.events)
    if profile := preparation.profile:  # there are rows to train on
        sample = _exposure_sample(exposures, preparation.exposure_rows, config)
        yield from experiment_design.check_treatment(preparation, profile, config)
        if propensity and not config.offers:
            scored = exposures.filter(~F.col(columns.ARM).isin(*preparation.small_arms))
            yield arm_shares.check_arm_shares(scored, propensity, profile.treatment.periods)
        yield from overlapping_windows.check_overlap(finished, preparation)
        yield experiment_design.check_outcome(profile)
        if config.exposures.cost:
            yield experiment_design.check_cost(exposures, config.exposures.cost)
        yield from experiment_design.check_levels(exposures, preparation)
        if profile.treatment.assignment == "random":
            yield from leaks_and_balance.check_balance(sample, config, profile.treatment)
        elif profile.treatment.assignment == "mixed":
            drawn = exposures.filter(columns.RANDOM)
            drawn_sample = _exposure_sample(drawn, drawn.count(), config)
            yield from leaks_and_balance.check_balance(drawn_sample, config, profile.treatment)
        yield from leaks_and_balance.check_leaks(sample, config)
        yield from feature_drift.check_units(sample, profile)
    yield from tonights_users.check_users(config, preparation, last_population)
    yield from row_suites.check_population(tables["population"], config)


def _with_allowance(check: Check, config: Config) -> Check:
    """An allowed failure stops nothing. One that could be allowed says how."""
    kind = check.name.partition(":")[0]
    if check.passed or not check.stops or kind not in ALLOWABLE_CHECKS:
        return check
    if is_allowed(check.name, config.gate.allow):
        return check.model_copy(update={"stops": None})
    advice = f" If that is intended, add {check.name!r} to `allow` under [gate]."
    return check.model_copy(update={"message": check.message + advice})


def _exposure_sample(exposures: DataFrame, count: int, config: Config) -> pd.DataFrame:
    keys = (columns.USER_HASH, columns.TIME)
    wanted = [*keys, columns.ARM, columns.OUTCOME, columns.PROPENSITY, columns.RANDOM]
    wanted += [columns.dose(0)] if config.offers else []
    sample = _sample(exposures, keys, count, config, wanted)
    # Rows that share their keys would otherwise be in the order of the input.
    return sample.sort_values(wanted, ignore_index=True)


def _sample(
    rows: DataFrame, keys: tuple[str, ...], count: int, config: Config, own: list[str]
) -> pd.DataFrame:
    chosen = rows.filter(in_sample(keys, count, len(config.features)))
    sample: pd.DataFrame = chosen.select(*own, *map(quoted, config.features)).toArrow().to_pandas()
    return sample
