"""A table is read in parts, each from files with one layout. Finds their columns and stacks them."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Self

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from disco.data.columns import suffix
from disco.data.spark_text import quoted
from disco.errors import DataError
from disco_jobs.reading import parsing

RAGGED = "disco_ragged"  # the text of a CSV row with too many or too few cells, else null
PLACE = "disco_place"  # the file, and the part of it, that a row came from
TIME_TYPES = (T.DateType, T.TimestampType, T.TimestampNTZType)


@dataclass(frozen=True)
class Part:
    origin: str  # the first file's name, or the catalog table's
    header: list[str]
    rows: DataFrame  # the wanted columns that it has, under the config's names

    @classmethod
    def of(
        cls, path: str, rows: DataFrame, values: Sequence[tuple[str, Column]], wanted: Sequence[str]
    ) -> Self:
        """`values` has each column's name in the header, and how to read it from the files' `rows`."""
        header = [name for name, _ in values]
        chosen = [values[at][1].alias(column) for column, at in find_columns(path, header, wanted).items()]
        ragged = F.col(RAGGED) if RAGGED in rows.columns else F.lit(None).cast("string").alias(RAGGED)
        place = F.struct("_metadata.file_path", "_metadata.file_block_start").alias(PLACE)
        return cls(path.rpartition("/")[2], header, rows.select(*chosen, ragged, place))


def find_columns(table: str, present: Sequence[str], wanted: Sequence[str]) -> dict[str, int]:
    """The position of each wanted column that is present.

    An exact name wins; else case, spaces and punctuation are ignored.
    """
    exact, loose, names = defaultdict(list), defaultdict(list), set(wanted)
    for position, column in enumerate(present):
        exact[column].append(position)
        if column not in names:
            loose[loose_name(column)].append(position)
    found = {}
    for column in wanted:
        matches = exact.get(column) or loose.get(loose_name(column), [])
        if len(matches) > 1:
            raise DataError(f"{table} has {len(matches)} columns named {column!r}.")
        if matches:
            found[column] = matches[0]
    return found


def loose_name(column: str) -> str:
    return suffix(column).replace("_", "") or column


def absent_columns(
    table: str, parts: Sequence[Part], wanted: Collection[str], in_every_part: Container[object] = ()
) -> Iterator[str]:
    """A message for each wanted column that no part has, or that must be in every part and is not."""
    present = [set(part.rows.columns) for part in parts]
    for column in wanted:
        lacking = [part for part, names in zip(parts, present, strict=True) if column not in names]
        if len(lacking) == len(parts) or (lacking and column in in_every_part):
            header = lacking[-1].header
            near = difflib.get_close_matches(column, header)
            hint = f"Near matches: {listed(near)}" if near else f"Its columns are {listed(header)}"
            yield f"{table} ({lacking[-1].origin}) has no column {column!r}. {hint}."


def stack(parts: Sequence[Part]) -> tuple[DataFrame, set[str]]:
    """All the rows, and the columns that became text because the parts' types have nothing in common."""
    kinds: dict[str, set[type]] = defaultdict(set)
    for part in parts:
        for field in part.rows.schema:
            kinds[field.name] |= {type(field.dataType)} - {T.NullType}
    mixed = {
        name
        for name, found in kinds.items()
        if len(found) > 1
        and not any(all(issubclass(kind, family) for kind in found) for family in (T.NumericType, TIME_TYPES))
    }

    def with_text(rows: DataFrame) -> DataFrame:
        fields = (field for field in rows.schema if field.name in mixed)
        return rows.withColumns({f.name: parsing.text_of(F.col(quoted(f.name)), f.dataType) for f in fields})

    tables = (with_text(part.rows) for part in parts)
    return reduce(partial(DataFrame.unionByName, allowMissingColumns=True), tables), mixed


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:20]) + (", ..." if len(names) > 20 else "")
