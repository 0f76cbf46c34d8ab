"""Reads Parquet files whose schemas may differ.

Spark would take one file's schema for all, and refuse a type that it lacks even in an unused column.
So the footers are read here, and Spark is given the wanted columns of each group of files that agree.
PySpark's `from_arrow_type` refuses unsigned, UUID and JSON columns, so the types are listed here.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs
from pyspark.sql import Column, DataFrameReader
from pyspark.sql import functions as F

from disco.data.spark_text import path_to_read, quoted
from disco.errors import DataError
from disco_jobs.reading.parts import Part, find_columns

# By Parquet's logical type, or else its physical one.
SPARK_TYPES = {
    **dict.fromkeys(("String", "Enum", "JSON"), "string"),
    **dict.fromkeys(("UUID", "BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY"), "binary"),
    **dict.fromkeys(("milliseconds", "microseconds", "INT96"), "timestamp"),
    **dict.fromkeys(("nanoseconds", "INT64", "UINT32"), "long"),
    "UINT64": "decimal(20, 0)",
    "INT32": "int",
    "BOOLEAN": "boolean",
    "FLOAT": "float",
    "DOUBLE": "double",
    "Date": "date",
    "Null": "void",
}

Layout = tuple[tuple[str, str, str], ...]  # each wanted column, its name in the file, and its Parquet type


def read_parquet(
    reader: Callable[[], DataFrameReader], system: fs.FileSystem, paths: dict[str, str], wanted: Sequence[str]
) -> Iterator[Part]:
    """`paths` maps each file's path in `system` to the one that Spark needs."""
    files: dict[Layout, list[str]] = defaultdict(list)
    filled: dict[Layout, set[str]] = defaultdict(set)
    headers: dict[Layout, list[str]] = {}
    with ThreadPoolExecutor() as pool:
        footers = pool.map(partial(_read_footer, system, wanted), paths)
        for path, (header, layout, with_values) in zip(paths.values(), footers, strict=True):
            files[layout].append(path)
            filled[layout] |= with_values
            headers.setdefault(layout, header)

    filled_anywhere = set().union(*filled.values())
    for layout, group in files.items():
        # The type of a column with no values is arbitrary, so the other files decide it.
        empty = filled_anywhere - filled[layout]
        kinds = {name: "Null" if column in empty else kind for column, name, kind in layout}
        schema = [_spark_field(group[0], name, kind) for name, kind in kinds.items() if kind != "Null"]
        rows = reader().schema(", ".join(schema) or "disco_none int").parquet(*map(path_to_read, group))
        values = {name: _value(name, kinds.get(name)) for name in headers[layout]}
        partitions = [name for name in rows.columns if name not in (*kinds, "disco_none")]
        yield Part.of(group[0], rows, [*(values | {n: F.col(quoted(n)) for n in partitions}).items()], wanted)


def _read_footer(
    system: fs.FileSystem, wanted: Sequence[str], path: str
) -> tuple[list[str], Layout, set[str]]:
    """The file's column names, its layout, and the wanted columns that may hold a value."""
    try:
        footer = pq.read_metadata(path, filesystem=system)
        header = footer.schema.to_arrow_schema().names
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path} cannot be read as Parquet: {error}") from None
    flat = {column.name: index for index, column in enumerate(footer.schema) if column.name == column.path}
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    layout, filled = [], set()
    for column, position in find_columns(path, header, wanted).items():
        index = flat.get(header[position])
        if index is None:
            raise DataError(f"{path}: column {column!r} holds lists or records. Give a number instead.")
        layout.append((column, header[position], _parquet_type(footer.schema.column(index))))
        nulls = sum(getattr(group.column(index).statistics, "null_count", 0) or 0 for group in groups)
        if nulls < footer.num_rows:
            filled.add(column)
    return header, tuple(layout), filled


def _parquet_type(column: pq.ColumnSchema) -> str:
    match json.loads(column.logical_type.to_json()):
        case {"Type": "Int", "isSigned": False, "bitWidth": 32 | 64}:
            return f"U{column.physical_type}"
        case {"Type": "Int" | "None"}:
            return str(column.physical_type)
        case {"Type": "Timestamp", "timeUnit": unit}:
            return str(unit)
        case {"Type": "Decimal"}:
            return f"decimal({column.precision}, {column.scale})"
        case logical:
            return str(logical["Type"])


def _spark_field(path: str, name: str, kind: str) -> str:
    if kind in SPARK_TYPES or kind.startswith("decimal"):
        return f"{quoted(name)} {SPARK_TYPES.get(kind, kind)}"
    raise DataError(f"{path}: Spark cannot read column {name!r}, of type {kind}. Save it as 32-bit numbers.")


def _value(name: str, kind: str | None) -> Column:
    raw = F.col(quoted(name))
    if kind == "nanoseconds":
        return F.timestamp_micros(F.call_function("div", raw, F.lit(1000)))
    if kind == "UUID":
        return F.regexp_replace(F.lower(F.hex(raw)), "^(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
    return F.lit(None) if kind == "Null" else raw
