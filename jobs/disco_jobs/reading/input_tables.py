"""The input tables under the prepared tables' column names and types."""

from dataclasses import dataclass, replace

import numpy as np
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from disco.config import Config
from disco.config.tables import CONTROL, Source
from disco.data import columns
from disco.data.doses import NEAR, spans
from disco.data.preparation import FeatureType
from disco.errors import ConfigError, DataError
from disco_jobs.reading.conventions import amounts_as_text
from disco_jobs.reading.filtering import apply_filter
from disco_jobs.reading.parts import PLACE
from disco_jobs.reading.row_ids import with_positions, with_row_hashes
from disco_jobs.reading.sources import KEPT, RawTable, open_table
from disco_jobs.reading.typed_columns import CellReader

KEY = "disco_key"  # the user id as text
FILE = "disco_file"  # the one that a row of the users table came from; empty for a catalog's table


@dataclass(frozen=True)
class Inputs:
    exposures: DataFrame
    users: DataFrame | None
    events: DataFrame | None
    categorical: tuple[str, ...]
    feature_types: dict[str, FeatureType]
    last_day: float | None  # in any table, when times are day numbers and not dates
    filtered_out: dict[str, int]  # rows, by table


def refuse_undated_features(config: Config) -> None:
    if config.exposures.time and config.users and not (config.users.time or config.users.static):
        raise ConfigError(
            "The exposures are dated and the users table is not, so its features may include what happened "
            "after an offer. Name the column that dates its rows as `time` under [users]. If the features "
            "are the same as before every exposure, add `static = true` under [users]."
        )


def read_inputs(spark: SparkSession, config: Config) -> Inputs:
    tables, filtered_out = _open_tables(spark, config), {}
    for name, table in tables.items():
        tables[name], filtered_out[name] = apply_filter(table)
    exposures, events = config.exposures, config.exposures.events
    doses = exposures.treatment_columns if config.offers else ()
    numbers: dict[str, list[str | None]] = {
        "exposures": [None if events else exposures.outcome, exposures.propensity, *doses],
        "users": [],
        "events": [events.value if events else None],
    }
    for name in config.sides:
        numbers["exposures" if name in tables["exposures"].rows.columns else "events"].append(name)
    holder = "users" if config.users else "exposures"  # the table that has the features
    table = tables[holder]
    settled = table.untyped.union(config.categorical)
    texts = [name for name in config.features if table.is_text(name) and name not in settled]
    tables[holder] = replace(table, untyped=table.untyped | amounts_as_text(table, texts))
    numbers[holder] += [name for name in config.features if name in tables[holder].untyped]
    readers = {n: CellReader(tables[n], [*filter(None, numbers[n])], config.categorical) for n in tables}

    types = {name: readers[holder].feature_type(name) for name in config.features}
    categorical = tuple(name for name in types if name in config.categorical or types[name] == "string")
    for name in config.features:
        if name in categorical:
            readers[holder].label(name, name)
        else:
            readers[holder].number(name, name, "float")
    for name in config.sides:
        reader = readers["exposures" if name in numbers["exposures"] else "events"]
        reader.number(name, columns.side(name), yes_no=True)
    if config.group_column:
        readers[holder].label(config.group_column, columns.GROUP)
    _read_ids_and_times(readers, config)
    return Inputs(
        exposures=_exposures(readers["exposures"], config),
        users=_users(readers["users"], config.users.eligible) if config.users else None,
        events=_events(readers["events"], events.value) if events else None,
        categorical=categorical,
        feature_types=types,
        last_day=max((r.last_day for r in readers.values() if r.last_day is not None), default=None),
        filtered_out=filtered_out,
    )


def _open_tables(spark: SparkSession, config: Config) -> dict[str, RawTable]:
    exposures, users, events = config.exposures, config.users, config.exposures.events
    logged = [exposures.time, *exposures.treatment_columns, exposures.propensity, exposures.random_column]
    logged += [] if events else [exposures.outcome, *config.sides]
    of_users = [*config.features, config.group_column]
    wanted: dict[str, tuple[Source, list[str | None]]] = {
        "exposures": (exposures, logged if users else [*logged, *of_users])
    }
    if users:
        wanted["users"] = users, [users.time, users.eligible, *of_users]
    if events:
        wanted["events"] = events, [events.time, events.value]
    tables: dict[str, RawTable] = {}
    faults = []
    for name, (source, names) in wanted.items():
        # Every file must have these: a gap in them could pass for an anonymous event or a blank control.
        keys = [config.id_column(source), *(exposures.treatment_columns if source is exposures else ())]
        # A side outcome is a column of the exposures, or else one of the events.
        optional = config.sides if source is exposures else ()
        if source is events and "exposures" in tables:
            names += [side for side in config.sides if side not in tables["exposures"].rows.columns]
        try:
            tables[name] = open_table(spark, name, source, [*filter(None, keys + names)], keys, optional)
        except DataError as error:
            faults.append(str(error))
    if faults:
        raise DataError("\n".join(faults))
    return tables


def _read_ids_and_times(readers: dict[str, CellReader], config: Config) -> None:
    numbered = {}
    for name, reader in readers.items():
        if user_id := config.id_column(reader.table.source):
            reader.user_id(user_id, columns.USER_ID, KEY)
        if time := getattr(reader.table.source, "time", None):
            reader.time(time, columns.TIME)
            numbered[f"{name} column {time!r}"] = reader.last_day is not None
    if len(set(numbered.values())) > 1:
        kinds = [f"{where} holds {'day numbers' if plain else 'dates'}" for where, plain in numbered.items()]
        raise DataError(f"Times cannot be compared: {', but '.join(kinds)}.")


def _exposures(reader: CellReader, config: Config) -> DataFrame:
    section = config.exposures
    if config.offers:
        for position, name in enumerate(section.treatment_columns):
            reader.number(name, columns.dose(position))
    else:
        reader.label(section.treatment_columns[0], columns.ARM)
    if not section.events:
        reader.number(section.outcome, columns.OUTCOME, yes_no=True)
    if section.propensity:
        reader.number(section.propensity, columns.PROPENSITY)
    if section.random_column:
        reader.flag(section.random_column, columns.RANDOM)

    rows = reader.rows() if section.user_id else with_positions(reader.rows(PLACE))
    rows = _with_nulls(rows.filter(KEPT).drop(KEPT), columns.TIME, columns.PROPENSITY)
    random = F.col(columns.RANDOM).eqNullSafe(True) if section.random_column else F.lit(True)
    rows = rows.withColumns(
        {columns.RANDOM: random, columns.PROPENSITY: F.when(random, F.col(columns.PROPENSITY))}
    )
    if config.offers:
        rows = rows.withColumn(columns.ARM, _nearest_offer(config))
    else:
        blank = CONTROL if section.control == "" else None
        arm = F.when(F.trim(columns.ARM) != "", F.col(columns.ARM)).otherwise(blank)
        rows = rows.withColumn(columns.ARM, arm)
    if section.user_id:
        return rows.withColumn(columns.USER_HASH, F.xxhash64(KEY))
    return with_row_hashes(config, rows).withColumn(KEY, F.col(columns.USER_ID).cast("string"))


def _nearest_offer(config: Config) -> Column:
    """The closest arm's label, or null. The Spark form of `disco.data.doses.nearest_offer`."""
    doses = config.doses
    scales = spans(np.array(list(doses.values())))
    candidates = []
    for arm, dose in doses.items():
        gaps = [F.abs(F.col(columns.dose(part)) - dose[part]) / scale for part, scale in enumerate(scales)]
        candidates.append(F.struct(F.greatest(F.lit(0.0), *gaps).alias("gap"), F.lit(arm).alias("arm")))
    nearest = F.array_min(F.array(*candidates))
    return F.when(nearest["gap"] < NEAR, nearest["arm"])


def _users(reader: CellReader, eligible: str | None) -> DataFrame:
    if eligible:
        reader.flag(eligible, columns.ELIGIBLE)
    in_files = PLACE in reader.table.rows.columns
    rows = _with_nulls(reader.rows(PLACE) if in_files else reader.rows(), columns.TIME)
    file = F.col(PLACE)["file_path"] if in_files else F.lit("")
    rows = rows.withColumns({columns.USER_HASH: F.xxhash64(KEY), FILE: file}).drop(PLACE)
    rows = rows if eligible else rows.withColumn(columns.ELIGIBLE, F.lit(True))
    source, kept, time = reader.table.source, F.col(KEPT), F.col(columns.TIME)
    if not (source.filter and getattr(source, "time", None)):
        return rows.filter(kept).drop(KEPT)
    # Dropping the row that closes an account would bring back the one before it, so it stays, ineligible.
    moments = rows.groupBy(KEY, time).agg(F.max(kept).alias(KEPT))
    after_kept = time > F.min(F.when(kept, time)).over(Window.partitionBy(KEY))
    closing = moments.withColumn(KEPT, after_kept & ~kept).filter(kept)
    closed = rows.filter(~kept).join(closing, [KEY, columns.TIME], "left_semi")
    return rows.filter(kept).unionByName(closed.withColumn(columns.ELIGIBLE, F.lit(False))).drop(KEPT)


def _events(reader: CellReader, value: str | None) -> DataFrame:
    if value:
        reader.number(value, columns.VALUE)
    rows = reader.rows().filter(KEPT).drop(KEPT)
    return rows if value else rows.withColumn(columns.VALUE, F.lit(1.0))


def _with_nulls(rows: DataFrame, *names: str) -> DataFrame:
    return rows.withColumns({name: F.lit(None).cast("double") for name in names if name not in rows.columns})
