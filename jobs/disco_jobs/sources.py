"""Opens a Parquet, CSV or catalog table, and finds the columns that the config names."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from disco.columns import suffix
from disco.config.tables import Source
from disco.errors import ConfigError, DataError
from disco.spark_text import path_to_read, path_to_write, quoted
from disco_jobs.dialect import Dialect, sniff
from disco_jobs.files import data_files, file_system, is_parquet

RAGGED = "disco_ragged"  # the text of a CSV row with too many or too few cells, else null
PLACE = "disco_place"  # the file, and the part of it, that a row came from


@dataclass(frozen=True)
class RawTable:
    """The wanted columns under the config's names, with RAGGED and PLACE. A CSV's are all text."""

    name: str
    source: Source
    rows: DataFrame
    delimiter: str | None  # None unless it is CSV


def open_table(spark: SparkSession, name: str, source: Source, wanted: Sequence[str]) -> RawTable:
    wanted = list(dict.fromkeys(wanted))
    sound = F.lit(None).cast("string").alias(RAGGED)
    if source.path is None:
        rows = catalog_table(spark, str(source.table))
        return RawTable(name, source, rows.select(*_choose(name, rows.columns, wanted), sound), None)

    system, root = file_system(source.path)
    files = data_files(source.path)
    if not files:
        raise DataError(f"{name}: {root} is empty.")
    if is_parquet(system, files[0]):
        # Spark finds either `key=value` folders or plain ones, and skips the other kind in silence.
        partitioned = any("=" in file.path[len(root) :].rpartition("/")[0] for file in files)
        rows = spark.read.parquet(path_to_read(source.path), recursiveFileLookup=not partitioned)
        if partitioned and len(rows.inputFiles()) < len(files):
            raise DataError(f"{name}: {root} holds files both inside and outside its key=value folders.")
        return RawTable(
            name, source, rows.select(*_choose(name, rows.columns, wanted), sound, _place()), None
        )

    alike: dict[Dialect, list[str]] = defaultdict(list)
    for file in files:
        alike[sniff(system, file, wanted)].append(source.path.rstrip("/") + file.path[len(root) :])
    folder = source.path if files[0].path != root else None
    parts = [_read_csv(spark, name, dialect, paths, folder, wanted) for dialect, paths in alike.items()]
    return RawTable(name, source, reduce(DataFrame.unionByName, parts), next(iter(alike)).delimiter)


def catalog_table(spark: SparkSession, name: str) -> DataFrame:
    try:
        return spark.read.table(name)
    except AnalysisException as error:
        raise ConfigError(f"Table {name!r}: {error.getMessage().strip().splitlines()[0]}") from None


def with_positions(rows: DataFrame, name: str) -> DataFrame:
    """Numbers the rows from 0 in the order of the input, without gathering them in one task."""
    earlier = Window.orderBy(PLACE).rowsBetween(Window.unboundedPreceding, -1)
    start = F.coalesce(F.sum("count").over(earlier), F.lit(0)).alias("disco_start")
    starts = rows.groupBy(PLACE).count().select(PLACE, start)
    within = F.row_number().over(Window.partitionBy(PLACE).orderBy("disco_order")) - 1
    return (
        rows.withColumn("disco_order", F.monotonically_increasing_id())
        .join(F.broadcast(starts), PLACE, "inner")
        .withColumn(name, F.col("disco_start") + within)
        .drop("disco_order", "disco_start")
    )


def _read_csv(
    spark: SparkSession, name: str, dialect: Dialect, paths: list[str], folder: str | None, wanted: list[str]
) -> DataFrame:
    cells = [f"disco_cell_{position}" for position in range(len(dialect.header))]
    reader = spark.read.option("basePath", path_to_write(folder)) if folder else spark.read
    rows = reader.csv(
        [path_to_read(path) for path in paths],
        schema=", ".join(f"{cell} string" for cell in [*cells, RAGGED]),
        header=True,
        sep=dialect.delimiter,
        escape=dialect.escape,
        multiLine=dialect.has_quotes,  # a quoted cell may hold a line break, but the file cannot be split
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
        columnNameOfCorruptRecord=RAGGED,
    )
    # Spark skips only a file's first line, so blank rows, titles and the header are known by their text.
    not_data = ["".join(row[: len(cells)]).replace(" ", "") for row in [(), *dialect.titles, dialect.header]]
    rows = rows.filter(~F.replace(F.concat_ws("", *cells), F.lit(" ")).isin(not_data))
    partitions = rows.columns[len(cells) + 1 :]
    values = [F.nullif(F.trim(quoted(cell)), F.lit("")) for cell in [*cells, *partitions]]
    where = f"{name} ({paths[0].rpartition('/')[2]})"
    found = find_columns(where, [*dialect.header, *partitions], wanted)
    return rows.select(
        *(values[position].alias(column) for column, position in found.items()), RAGGED, _place()
    )


def find_columns(table: str, present: Sequence[str], wanted: Sequence[str]) -> dict[str, int]:
    """Each wanted column's position. An exact name wins; else case, spaces and punctuation are ignored."""
    exact, loose = defaultdict(list), defaultdict(list)
    for position, column in enumerate(present):
        exact[column].append(position)
        if column not in wanted:
            loose[suffix(column) or column].append(position)
    found, faults = {}, []
    for column in wanted:
        matches = exact.get(column) or loose.get(suffix(column), [])
        if len(matches) == 1:
            found[column] = matches[0]
        elif matches:
            faults.append(f"{table} has {len(matches)} columns named {column!r}.")
        elif near := difflib.get_close_matches(column, present):
            faults.append(f"{table} has no column {column!r}. Near matches: {_listed(near)}.")
        else:
            faults.append(f"{table} has no column {column!r}. Its columns are {_listed(present)}.")
    if faults:
        raise DataError("\n".join(faults))
    return found


def _choose(table: str, present: list[str], wanted: list[str]) -> list[Column]:
    found = find_columns(table, present, wanted)
    return [F.col(quoted(present[position])).alias(column) for column, position in found.items()]


def _place() -> Column:
    return F.struct("_metadata.file_path", "_metadata.file_block_start").alias(PLACE)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:20]) + (", ..." if len(names) > 20 else "")
