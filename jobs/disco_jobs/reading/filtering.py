"""Applies a table's `filter`, and refuses one that does not fit the table.

Cells are compared as text or as numbers, whatever their type, so that CSV and Parquet behave alike.
"""

from dataclasses import dataclass, replace

from pyspark.sql import Column
from pyspark.sql import functions as F

from disco.config.tables import Condition, Value
from disco.data.spark_text import quoted
from disco.errors import ConfigError
from disco_jobs.reading import parsing
from disco_jobs.reading.conventions import survey_numbers
from disco_jobs.reading.parts import RAGGED, listed
from disco_jobs.reading.sources import KEPT, RawTable


@dataclass(frozen=True)
class _Test:
    text: Column
    passes: Column
    faults: dict[str, Column]  # a message, and the aggregate that says whether it applies


def apply_filter(table: RawTable) -> tuple[RawTable, int]:
    """The table with KEPT set, and the number of rows that fail."""
    if not table.source.filter:
        return table, 0
    tests = {name: _test(table, name, condition) for name, condition in table.source.filter.items()}
    passes = F.array_min(F.array([test.passes for test in tests.values()]))
    faults = [(name, *fault) for name, test in tests.items() for fault in test.faults.items()]
    [(rows, kept, *verdicts)] = table.sound_rows.agg(
        F.count("*"), F.count_if(passes), *(verdict for *_, verdict in faults)
    ).collect()
    for (name, message, _), applies in zip(faults, verdicts, strict=True):
        if applies:
            counts = table.sound_rows.groupBy(F.coalesce(tests[name].text, F.lit("")).alias("text")).count()
            common = [text for text, _ in counts.orderBy(F.desc("count"), "text").take(21)]
            raise ConfigError(f"{table.name}.filter: column {name!r} {message} It holds {listed(common)}.")
    if rows and not kept:
        raise ConfigError(f"{table.name}.filter keeps none of the table's {rows:,} rows.")
    # A ragged row's cells cannot be trusted, so it stays for the gate to see.
    return replace(table, rows=table.rows.withColumn(KEPT, passes | F.col(RAGGED).isNotNull())), rows - kept


def _test(table: RawTable, name: str, condition: Condition) -> _Test:
    raw, values = F.col(quoted(name)), (*condition.keep, *condition.drop)
    text = F.trim(parsing.text_of(raw, table.rows.schema[name].dataType))
    has_range = condition.min is not None or condition.max is not None
    numeric = has_range or not all(isinstance(value, str) for value in values)
    decimal = survey_numbers(table, [name], ()).decimal if numeric and table.is_text(name) else "."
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
        faults["is compared with numbers, but holds other text."] = F.some(
            number.isNull() & ~gap & ~among(*values)
        )
    for value in values:
        if not isinstance(value, bool):  # true and false cannot be misspelt
            faults[f"never holds {value!r}: correct that value, or take it out."] = ~F.some(among(value))
    if condition.gaps is None and (condition.keep or has_range):
        faults['has gaps: add gaps = "keep" or gaps = "drop" to its condition.'] = F.some(gap)
    return _Test(text, F.when(gap, condition.gaps != "drop").otherwise(passes.eqNullSafe(True)), faults)


def _folded(text: Column) -> Column:
    return F.lower(parsing.whole_number(text))
