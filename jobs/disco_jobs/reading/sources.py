"""Opens a Parquet, CSV or catalog table, and finds the columns that the config names."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from py4j.protocol import Py4JJavaError  # type: ignore[import-untyped]
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from disco.config.tables import Source
from disco.data.spark_text import path_to_read, path_to_write, quoted
from disco.errors import ConfigError, DataError
from disco_jobs.reading.dialect import Dialect, sniff
from disco_jobs.reading.files import data_files, file_system, is_parquet
from disco_jobs.reading.parquet import read_parquet
from disco_jobs.reading.parts import RAGGED, Part, absent_columns, find_columns, stack

KEPT = "disco_kept"  # whether the row passes the table's filter


@dataclass(frozen=True)
class RawTable:
    """The wanted columns under the config's names, with RAGGED, KEPT and, for files, PLACE."""

    name: str
    source: Source
    rows: DataFrame
    delimiter: str | None  # None unless it is CSV
    untyped: frozenset[str]  # text whose type must be judged from its values, as in all of a CSV

    @property
    def kept_rows(self) -> DataFrame:
        return self.rows.filter(F.col(KEPT) & F.col(RAGGED).isNull())

    def type_of(self, column: str) -> T.DataType:
        return self.rows.schema[column].dataType

    def is_text(self, column: str) -> bool:
        return isinstance(self.type_of(column), T.StringType)


def open_table(
    spark: SparkSession,
    name: str,
    source: Source,
    required: Sequence[str],
    in_every_file: Container[object],
    optional: Sequence[str] = (),
) -> RawTable:
    """A file may lack a required column that is not `in_every_file`. Its rows then have gaps there."""
    wanted = list(dict.fromkeys([*required, *source.filter, *optional]))
    if source.path is None:
        parts, delimiter = [_read_catalog(spark, str(source.table), wanted)], None
    else:
        parts, delimiter = _read_files(spark, name, source.path, wanted)
    if faults := list(absent_columns(name, parts, source.filter)):
        raise ConfigError("\n".join(f"{name}.filter: {fault}" for fault in faults))
    if faults := list(absent_columns(name, parts, required, in_every_file)):
        raise DataError("\n".join(faults))
    rows, mixed = stack(parts)
    untyped = frozenset(wanted if delimiter else mixed)
    return RawTable(name, source, rows.withColumn(KEPT, F.lit(True)), delimiter, untyped)


def catalog_table(spark: SparkSession, name: str) -> DataFrame:
    """Hive keeps names in lower case, so a case-sensitive session reads `totalSpend` in a file as nulls."""
    reading = spark.newSession()
    for key, value in (spark.conf.getAll | {"spark.sql.caseSensitive": "false"}).items():
        if reading.conf.get(key, None) != value:
            reading.conf.set(key, value)
    try:
        # The view hands the plan to this session, and its scans keep the other's settings.
        reading.read.table(name).createOrReplaceGlobalTempView("disco_table")
    except AnalysisException as error:
        raise ConfigError(f"Table {name!r}: {error.getMessage().strip().splitlines()[0]}") from None
    return spark.read.table("global_temp.disco_table")


@contextmanager
def plain_read_errors() -> Iterator[None]:
    """Spark finds a damaged file only when a job reaches it, and says so inside a Java stack trace."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        if re.search(r"\[[\w.]*DATETIME\w*_PATTERN[\w.]*\]", str(error)):
            raise ConfigError("time_format must be a Spark pattern, such as 'dd/MM/yyyy HH:mm'.") from None
        unreadable = "FAILED_READ_FILE|CANNOT_READ_FILE|PARQUET_TYPE|CONFLICTING_|COLUMN_ALREADY_EXISTS"
        if found := re.search(rf"\[(?:{unreadable})[\w.]*\] (.*?)(?: SQLSTATE|$)", str(error), re.MULTILINE):
            raise DataError(f"An input table cannot be read. {found[1]}") from None
        raise


def _read_catalog(spark: SparkSession, table: str, wanted: list[str]) -> Part:
    rows = catalog_table(spark, table)
    found = find_columns(table, rows.columns, wanted)
    chosen = (F.col(quoted(rows.columns[position])).alias(column) for column, position in found.items())
    return Part(table, rows.columns, rows.select(*chosen, F.lit(None).cast("string").alias(RAGGED)))


def _read_files(
    spark: SparkSession, name: str, path: str, wanted: list[str]
) -> tuple[list[Part], str | None]:
    """The parts, and the delimiter if they are CSV."""
    system, root = file_system(path)
    files = data_files(path)
    if not files:
        raise DataError(f"{name}: {root} is empty.")
    if len({"=" in file.path[len(root) :].rpartition("/")[0] for file in files}) > 1:
        raise DataError(f"{name}: {root} holds files both inside and outside its key=value folders.")
    paths = {file.path: path.rstrip("/") + file.path[len(root) :] for file in files}

    def reader() -> DataFrameReader:
        return spark.read if files[0].path == root else spark.read.option("basePath", path_to_write(path))

    if is_parquet(system, files[0]):
        return list(read_parquet(reader, system, paths, wanted)), None
    alike: dict[Dialect, list[str]] = defaultdict(list)
    for file in files:
        alike[sniff(system, file, wanted)].append(paths[file.path])
    parts = [_read_csv(reader(), dialect, group, wanted) for dialect, group in alike.items()]
    return parts, next(iter(alike)).delimiter


def _read_csv(reader: DataFrameReader, dialect: Dialect, paths: list[str], wanted: list[str]) -> Part:
    cells = [f"disco_cell_{position}" for position in range(len(dialect.header))]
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
    texts = (
        F.replace(quoted(cell), F.lit("\N{NO-BREAK SPACE}"), F.lit(" ")) for cell in [*cells, *partitions]
    )
    values = [F.nullif(F.trim(text), F.lit("")) for text in texts]
    return Part.of(paths[0], rows, list(zip([*dialect.header, *partitions], values, strict=True)), wanted)
