"""Gives each column the type that its role needs, and keeps note of every cell that does not fit."""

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
from disco_jobs.reading.conventions import survey_numbers, survey_times
from disco_jobs.reading.parts import MOMENTS, RAGGED
from disco_jobs.reading.sources import KEPT, RawTable

FLOATS = (T.FloatType, T.DoubleType)
NUMBERS = (T.NumericType, T.BooleanType, T.NullType)


@dataclass(frozen=True)
class _Reading:
    column: str
    value: Column
    wanted: str
    bad: Column | None  # may refer to the value by its target


class CellReader:
    """Collects readings of a table's columns; `rows` applies them all.

    A reading names a column of the table and its target, the name that it gets.
    """

    def __init__(self, table: RawTable, surveyed: Collection[str], labels: Collection[str]) -> None:
        self.table = table
        self.last_day: float | None = None  # set when the times are day numbers and not dates
        self._types = {field.name: field.dataType for field in table.rows.schema}
        self._numbers = survey_numbers(table, [name for name in surveyed if self._is_text(name)], labels)
        self._readings: dict[str, _Reading] = {}

    def feature_type(self, name: str) -> FeatureType:
        kind = self._types[name]
        if name in self.table.untyped:
            return self._numbers.types.get(name, "double")
        if isinstance(kind, T.StringType):
            return "string"
        if isinstance(kind, T.BooleanType):
            return "boolean"
        return "long" if isinstance(kind, T.IntegralType) else "double"

    def number(self, name: str, target: str, kind: str = "double", *, yes_no: bool = False) -> None:
        raw, value = _raw(name), F.col(quoted(target))
        infinite = F.abs(value) == float("inf")
        bad: Column | None = infinite
        if self._is_text(name):
            number = parsing.number(F.trim(raw), self._numbers.decimal)
            number = F.coalesce(number, parsing.yes_or_no(raw)) if yes_no else number
            bad = F.coalesce(infinite, ~parsing.is_gap(F.trim(raw)))
        elif isinstance(self._types[name], FLOATS):
            number = F.when(~raw.isNaN(), raw)
        else:
            self._require(name, NUMBERS, "numbers")
            number, bad = raw, None
        self._readings[target] = _Reading(name, number.cast(kind), "a finite number", bad)

    def flag(self, name: str, target: str) -> None:
        self.number(name, target, yes_no=True)
        number = self._readings[target].value
        value = F.when(number.isin(0, 1), number == 1)
        self._readings[target] = _Reading(name, value, "true or false", F.col(target).isNull())

    def label(self, name: str, target: str) -> None:
        self._require(name, (T.StringType, T.DateType, *NUMBERS), "labels")
        if name in self.table.untyped:
            # Spark puts this character in place of bytes that are not UTF-8.
            bad = _raw(name).contains("\ufffd")
            self._readings[target] = _Reading(name, parsing.label(_raw(name)), "UTF-8 text", bad)
        else:
            self._readings[target] = _Reading(name, self._spelled(name), "a label", None)

    def user_id(self, name: str, target: str, key: str) -> None:
        """The id as it was given, and as `key` the text by which tables of different types are joined."""
        self._require(name, (T.StringType, T.BinaryType, *NUMBERS), "ids")
        raw, kind = _raw(name), self._types[name]
        self._readings[target] = _Reading(name, raw, "an id", None)
        if name in self.table.untyped:
            # A spreadsheet's last row, and what a spreadsheet makes of a long id.
            bad = raw.rlike(r"(?i)^((grand )?totals?:?|sum|\d[.,]\d+e\+\d+)$|\ufffd")
            self._readings[key] = _Reading(name, parsing.whole_number(raw), "an id", bad)
        elif isinstance(kind, FLOATS):
            rounded = ~F.isnan(raw) & (F.abs(raw) >= 2 ** (53 if isinstance(kind, T.DoubleType) else 24))
            self._readings[target] = _Reading(name, F.when(~F.isnan(raw), raw), "an id", None)
            self._readings[key] = _Reading(name, self._spelled(name), "an id that a float can hold", rounded)
        else:
            self._readings[key] = _Reading(name, raw.cast("string"), "an id", None)

    def time(self, name: str, target: str) -> None:
        self._require(name, (T.StringType, T.NumericType, *MOMENTS), "times")
        raw, text, pattern = _raw(name), F.trim(self._spelled(name)), self.table.source.time_format
        wanted = f"a date such as {pattern or '2026-01-31'}"
        if isinstance(self._types[name], MOMENTS):
            value = parsing.days(raw.cast("timestamp"))
        elif pattern:
            value = parsing.days(F.try_to_timestamp(text, F.lit(pattern)))
        else:
            times = survey_times(self.table, name)
            self.last_day = times.last_day
            if times.last_day is not None:
                value, wanted = parsing.day_number(text), "a day number"
            elif times.in_digits:
                digits = parsing.digits_timestamp(text.try_cast("long"))
                worded = F.when(~text.rlike(r"^\d+$"), parsing.timestamp(text, times.day_first))
                value = parsing.days(F.coalesce(digits, worded))
            elif self._is_text(name):
                value = parsing.days(parsing.timestamp(text, times.day_first))
            else:
                value = parsing.days(parsing.counted_timestamp(raw.try_cast("long")))
        self._readings[target] = _Reading(name, value, wanted, F.col(target).isNull())

    def rows(self, *kept: str) -> DataFrame:
        """The targets, the `kept` columns of the raw table, KEPT and UNREADABLE."""
        kept = (*kept, KEPT)
        readings = self._readings
        sources = dict.fromkeys(reading.column for reading in readings.values())
        raw = self.table.rows.select(
            *(F.col(quoted(name)).alias(_raw_name(name)) for name in sources), RAGGED, *kept
        )
        both = raw.select("*", *(reading.value.alias(target) for target, reading in readings.items()))
        return both.select(*map(quoted, readings), *kept, self._unreadable().alias(columns.UNREADABLE))

    def _unreadable(self) -> Column:
        checked = [reading for reading in self._readings.values() if reading.bad is not None]
        # The fixed text is one literal, which keeps the plan small when there are many features.
        subjects = json.dumps([[reading.column, reading.wanted] for reading in checked])
        verdicts = F.array([reading.bad for reading in checked if reading.bad is not None])
        cells = F.arrays_zip(
            verdicts.alias("bad"),
            F.array([_raw(reading.column).cast("string") for reading in checked]).alias("value"),
            F.from_json(F.lit(subjects), "array<array<string>>").alias("subject"),
        )
        notes = F.transform(
            F.filter(cells, lambda cell: cell["bad"].cast("boolean")),
            lambda cell: self._note(cell["subject"][0], cell["value"], cell["subject"][1]),
        )
        ragged = self._note(F.lit(""), F.trim(RAGGED), F.lit("a row with as many cells as the header"))
        any_bad = F.array_contains(verdicts.cast("array<boolean>"), True)
        return F.when(F.col(RAGGED).isNotNull(), F.array(ragged)).when(any_bad, notes)

    def _note(self, column: Column, value: Column, wanted: Column) -> Column:
        return F.struct(
            F.lit(self.table.name).alias("table"),
            column.alias("column"),
            F.substring(value, 1, 80).alias("value"),
            wanted.alias("wanted"),
        )

    def _spelled(self, name: str) -> Column:
        return parsing.text_of(_raw(name), self._types[name])

    def _is_text(self, name: str) -> bool:
        return isinstance(self._types[name], T.StringType)

    def _require(self, name: str, kinds: tuple[type[T.DataType], ...], role: str) -> None:
        kind = self._types[name]
        if not isinstance(kind, kinds):
            advice = " Give a number of days instead." if isinstance(kind, MOMENTS) else ""
            raise DataError(
                f"{self.table.name}: column {name!r} must hold {role}, not {kind.simpleString()}.{advice}"
            )


def _raw_name(name: str) -> str:
    return f"disco_raw_{name}"


def _raw(name: str) -> Column:
    return F.col(quoted(_raw_name(name)))
