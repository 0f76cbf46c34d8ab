"""Gives each column the type that its role needs, and records every cell that does not fit."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from disco.data import columns
from disco.data.preparation import FeatureType
from disco.data.spark_text import quoted
from disco.errors import DataError
from disco_jobs.reading import parsing
from disco_jobs.reading.conventions import infer_numbers, infer_times
from disco_jobs.reading.parts import RAGGED, TIME_TYPES
from disco_jobs.reading.sources import KEPT, RawTable

RAW = "disco_raw_"  # the prefix of a column before its conversion
FLOATS = (T.FloatType, T.DoubleType)
NUMBERS = (T.NumericType, T.BooleanType, T.NullType)


@dataclass(frozen=True)
class _Conversion:
    column: str
    value: Column
    wanted: str  # what the column must hold, for the gate's message
    bad: Column | None = None  # true for a cell that does not fit; may refer to the converted column


class CellReader:
    """Each method notes how to convert the column `name` into the column `target`. `rows` applies them."""

    def __init__(self, table: RawTable, numbers: Collection[str], labels: Collection[str]) -> None:
        self.table = table
        self.last_day: float | None = None  # set when the times are day numbers and not dates
        self._decimal, self._inferred = infer_numbers(table, [*filter(table.is_text, numbers)], labels)
        self._targets: dict[str, _Conversion] = {}

    def feature_type(self, name: str) -> FeatureType:
        kind = self.table.type_of(name)
        if name in self.table.untyped:
            return self._inferred.get(name, "double")
        if isinstance(kind, T.StringType):
            return "string"
        if isinstance(kind, T.BooleanType):
            return "boolean"
        return "long" if isinstance(kind, T.IntegralType) else "double"

    def number(self, name: str, target: str, kind: str = "double", *, yes_no: bool = False) -> None:
        raw, value = _raw(name), F.col(quoted(target))
        infinite = F.abs(value) == float("inf")
        bad: Column | None = infinite
        if self.table.is_text(name):
            number = parsing.number(F.trim(raw), self._decimal)
            number = F.coalesce(number, parsing.yes_or_no(raw)) if yes_no else number
            bad = F.coalesce(infinite, ~parsing.is_gap(F.trim(raw)))
        elif isinstance(self.table.type_of(name), FLOATS):
            number = F.nanvl(raw, F.lit(None).cast(self.table.type_of(name)))
            bad = F.abs(raw.cast(kind)) == float("inf")  # not from `number`, which would be computed again
        else:
            self._require(name, NUMBERS, "numbers")
            number, bad = raw, None
        self._targets[target] = _Conversion(name, number.cast(kind), "a finite number", bad)

    def flag(self, name: str, target: str) -> None:
        self.number(name, target, yes_no=True)
        number = self._targets[target].value
        value = F.when(number.isin(0, 1), number == 1)
        self._targets[target] = _Conversion(name, value, "true or false", F.col(target).isNull())

    def label(self, name: str, target: str) -> None:
        self._require(name, (T.StringType, T.DateType, *NUMBERS), "labels")
        if name in self.table.untyped:
            # Spark puts this character in place of bytes that are not UTF-8.
            bad = _raw(name).contains("\ufffd")
            self._targets[target] = _Conversion(name, parsing.label(_raw(name)), "UTF-8 text", bad)
        else:
            self._targets[target] = _Conversion(name, self._as_text(name), "a label")

    def user_id(self, name: str, target: str, key: str) -> None:
        """The id as it was given, and as `key` the text by which tables of different types are joined."""
        self._require(name, (T.StringType, T.BinaryType, *NUMBERS), "ids")
        raw, text, kind = _raw(name), self._as_text(name), self.table.type_of(name)
        self._targets[target] = _Conversion(name, raw, "an id")
        if name in self.table.untyped:
            # A spreadsheet's row of totals, or a long id that it has rounded to 1.23E+15.
            bad = raw.rlike(r"(?i)^((grand )?totals?:?|sum|\d[.,]\d+e\+\d+)$|\ufffd")
            self._targets[key] = _Conversion(name, parsing.whole_number(raw), "an id", bad)
        elif isinstance(kind, FLOATS):
            rounded = ~F.isnan(raw) & (F.abs(raw) >= 2 ** (53 if isinstance(kind, T.DoubleType) else 24))
            self._targets[target] = _Conversion(name, F.when(~F.isnan(raw), raw), "an id")
            self._targets[key] = _Conversion(name, text, "an id that a float can hold", rounded)
        else:
            self._targets[key] = _Conversion(name, raw.cast("string"), "an id")

    def time(self, name: str, target: str) -> None:
        self._require(name, (T.StringType, T.NumericType, *TIME_TYPES), "times")
        raw, text, pattern = _raw(name), F.trim(self._as_text(name)), self.table.source.time_format
        wanted = f"a date such as {pattern or '2026-01-31'}"
        if isinstance(self.table.type_of(name), TIME_TYPES):
            value = parsing.days(raw.cast("timestamp"))
        elif pattern:
            value = parsing.days(F.try_to_timestamp(text, F.lit(pattern)))
        else:
            value, self.last_day = infer_times(self.table, name, raw)
            wanted = wanted if self.last_day is None else "a day number"
        self._targets[target] = _Conversion(name, value, wanted, F.col(target).isNull())

    def rows(self, *kept: str) -> DataFrame:
        """The targets, the `kept` columns of the raw table, KEPT and UNREADABLE."""
        kept = (*kept, KEPT)
        sources = dict.fromkeys(each.column for each in self._targets.values())
        raw = self.table.rows.select(*(F.col(quoted(n)).alias(RAW + n) for n in sources), RAGGED, *kept)
        both = raw.select("*", *(each.value.alias(target) for target, each in self._targets.items()))
        return both.select(*map(quoted, self._targets), *kept, self._unreadable().alias(columns.UNREADABLE))

    def _unreadable(self) -> Column:
        checked = [each for each in self._targets.values() if each.bad is not None]
        # The fixed text is one literal, which keeps the plan small when there are many features.
        subjects = json.dumps([[each.column, each.wanted] for each in checked])
        verdicts = [each.bad for each in checked if each.bad is not None]
        cells = F.arrays_zip(
            F.array(verdicts).alias("bad"),
            F.array([_raw(each.column).cast("string") for each in checked]).alias("value"),
            F.from_json(F.lit(subjects), "array<array<string>>").alias("subject"),
        )
        notes = F.transform(
            F.filter(cells, lambda cell: cell["bad"].cast("boolean")),
            lambda cell: self._note(cell["subject"][0], cell["value"], cell["subject"][1]),
        )
        ragged = self._note(F.lit(""), F.trim(RAGGED), F.lit("a row with as many cells as the header"))
        any_bad = F.greatest(F.lit(False), F.lit(False), *verdicts)
        return F.when(F.col(RAGGED).isNotNull(), F.array(ragged)).when(any_bad, notes)

    def _note(self, column: Column, value: Column, wanted: Column) -> Column:
        return F.struct(
            F.lit(self.table.name).alias("table"),
            column.alias("column"),
            F.substring(value, 1, 80).alias("value"),
            wanted.alias("wanted"),
        )

    def _as_text(self, name: str) -> Column:
        return parsing.text_of(_raw(name), self.table.type_of(name))

    def _require(self, name: str, kinds: tuple[type[T.DataType], ...], role: str) -> None:
        kind = self.table.type_of(name)
        if not isinstance(kind, kinds):
            advice = " Give a number of days instead." if isinstance(kind, TIME_TYPES) else ""
            raise DataError(
                f"{self.table.name}: column {name!r} must hold {role}, not {kind.simpleString()}.{advice}"
            )


def _raw(name: str) -> Column:
    return F.col(quoted(RAW + name))
