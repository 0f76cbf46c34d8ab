"""Applies a table's `filter`, and refuses one that does not fit the table.

Cells are compared as text or as numbers, whatever their type, so that CSV and Parquet behave alike.
"""

from dataclasses import replace
from itertools import compress

from pyspark.sql import Column
from pyspark.sql import functions as F

from disco.config.tables import Condition, Value
from disco.data.spark_text import quoted
from disco.errors import ConfigError
from disco_jobs.reading import parsing
from disco_jobs.reading.conventions import infer_numbers
from disco_jobs.reading.parts import RAGGED, listed
from disco_jobs.reading.sources import KEPT, RawTable


def apply_filter(table: RawTable) -> tuple[RawTable, int]:
    """The table with KEPT set, and the number of rows that fail."""
    if not table.source.filter:
        return table, 0
    tests = {name: _test(table, name, condition) for name, condition in table.source.filter.items()}
    passes = F.array_min(F.array([passed for passed, _ in tests.values()]))
    faults = {(name, text): applies for name, (_, own) in tests.items() for text, applies in own.items()}
    [(rows, kept, *found)] = table.kept_rows.agg(F.count("*"), F.count_if(passes), *faults.values()).collect()
    for name, message in compress(faults, found):
        counts = table.kept_rows.groupBy(F.coalesce(_text(table, name), F.lit("")).alias("text")).count()
        common = [text for text, _ in counts.orderBy(F.desc("count"), "text").take(21)]
        raise ConfigError(f"{table.name}.filter: column {name!r} {message} It holds {listed(common)}.")
    if rows and not kept:
        raise ConfigError(f"{table.name}.filter keeps none of the table's {rows:,} rows.")
    # A ragged row's cells cannot be trusted, so it stays for the gate to see.
    return replace(table, rows=table.rows.withColumn(KEPT, passes | F.col(RAGGED).isNotNull())), rows - kept


def _test(table: RawTable, name: str, condition: Condition) -> tuple[Column, dict[str, Column]]:
    """Whether a row passes; and each possible fault's message, with the aggregate that detects it."""
    raw, text, values = F.col(quoted(name)), _text(table, name), (*condition.keep, *condition.drop)
    has_range = condition.min is not None or condition.max is not None
    numeric = has_range or not all(isinstance(value, str) for value in values)
    decimal = infer_numbers(table, [name])[0] if numeric and table.is_text(name) else "."
    number = F.coalesce(parsing.number(F.trim(raw.cast("string")), decimal), parsing.yes_or_no(text))

    def among(*choices: Value) -> Column:
        matches = (
            _folded(F.coalesce(text, F.lit(""))) == _folded(F.lit(str(value).strip()))
            if isinstance(value, str) or abs(value) >= 2**53
            else number.eqNullSafe(float(value))
            for value in choices
        )
        return F.array_max(F.array(F.lit(False), *matches))

    passes = ~among(*condition.drop) & (among(*condition.keep) if condition.keep else True)
    if condition.min is not None:
        passes &= number >= condition.min
    if condition.max is not None:
        passes &= number <= condition.max
    gap = (parsing.is_gap(text) if numeric else F.coalesce(text, F.lit("")) == "") & ~among(*values)

    faults = {}
    if numeric:
        other_text = number.isNull() & ~gap & ~among(*values)
        faults["is compared with numbers, but holds other text."] = F.some(other_text)
    for value in values:
        if not isinstance(value, bool):  # true and false cannot be misspelt
            faults[f"never holds {value!r}: correct that value, or take it out."] = ~F.some(among(value))
    if condition.gaps is None and (condition.keep or has_range):
        faults['has gaps: add gaps = "keep" or gaps = "drop" to its condition.'] = F.some(gap)
    return F.when(gap, condition.gaps != "drop").otherwise(passes.eqNullSafe(True)), faults


def _text(table: RawTable, name: str) -> Column:
    return F.trim(parsing.text_of(F.col(quoted(name)), table.type_of(name)))


def _folded(text: Column) -> Column:
    return F.lower(parsing.whole_number(text))
