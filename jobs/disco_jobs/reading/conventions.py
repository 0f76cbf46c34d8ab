"""Infers how a table writes its numbers and times, from all its rows, and refuses when that is ambiguous."""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column
from pyspark.sql import functions as F

from disco.data.preparation import FeatureType
from disco.data.spark_text import quoted
from disco.errors import DataError
from disco_jobs.reading import parsing
from disco_jobs.reading.sources import RawTable

SAMPLED_ROWS = 10_000
MANY_LABELS = 50
FEW_NUMBERS = 10  # a column with so few distinct numbers is learned as well when it is read as labels


def infer_numbers(
    table: RawTable, names: Sequence[str], labels: Collection[str] = ()
) -> tuple[str, dict[str, FeatureType]]:
    """The table's decimal mark, and each text column's type. Columns in `labels` do not decide the mark."""
    if not names:
        return ".", {}
    text = F.col("text")
    point, comma = (text.rlike(parsing.number_pattern(mark)) for mark in ".,")
    # A lone 1.234 is a fraction unless the file has the separator that goes with decimal commas.
    ambiguous = point & comma & text.rlike("[.,]" if table.delimiter == ";" else ",")
    is_label = F.col("position").isin([position for position, name in enumerate(names) if name in labels])
    boolean = F.lower(text).isin("true", "false")
    like = text.rlike(parsing.NUMBER_LIKE) | text.rlike(parsing.DATE_LIKE)
    amount = like | text.rlike(parsing.WITH_UNIT)
    amounts, words = (F.approx_count_distinct(F.when(which, text), 0.1) for which in (amount, ~amount))
    # Counting distinct values finds the numbers in a column whose rows mostly say "unknown".
    numeric = (F.avg(like.cast("int")) >= 0.5) | (amounts > F.greatest(words, F.lit(FEW_NUMBERS)))
    columns = (
        table.kept_rows.select(F.posexplode(F.array(*map(quoted, names))).alias("position", "text"))
        .filter(~parsing.is_gap(text))
        .groupBy("position")
        .agg(
            F.when(~numeric, "string")
            # As a number, the code 01234 would reach the registered model as another label.
            .when(is_label & F.some(text.rlike(r"^0\d") | ~(point | boolean)), "string")
            .when(F.every(boolean), "boolean")
            .when(F.every(text.rlike(r"^[-+]?\d+$")), "long")
            .otherwise("double")
            .alias("type"),
            F.sum(comma.cast("int") - point.cast("int")).alias("lead_of_commas"),
            F.min(F.when(ambiguous, text)).alias("unclear"),
        )
        .orderBy("position")
        .collect()
    )
    voters = [row for row in columns if row.type != "string" and names[row.position] not in labels]
    lead = sum(column.lead_of_commas for column in voters)
    unclear = next((column for column in voters if column.unclear), None)
    if unclear and not lead and not table.source.decimal:
        raise DataError(
            f"{table.name}: {unclear.unclear!r} in column {names[unclear.position]!r} may be a fraction or "
            f'thousands. Set decimal = "." or decimal = "," for this table.'
        )
    decimal = table.source.decimal or ("," if lead > 0 else ".")
    return decimal, {names[column.position]: column.type for column in columns}


def amounts_as_text(table: RawTable, names: Sequence[str]) -> set[str]:
    """The columns that a typed table declares as text, but whose first rows are not labels."""
    if not names:
        return set()
    sample = table.kept_rows.select(*map(quoted, names)).limit(SAMPLED_ROWS).toArrow()
    return {name for name in names if holds_amounts(sample[name])}


def holds_amounts(texts: pa.ChunkedArray) -> bool:
    """Many different fractions, amounts or dates. Whole numbers that were stored as text are codes."""
    distinct = pc.unique(texts)
    patterns = (r"^-?\p{Sc}?\d[\d,]*[.,]\d+ ?[%\p{Sc}]?$", parsing.WITH_UNIT, parsing.DATE_LIKE)
    amounts = pc.match_substring_regex(distinct, "|".join(f"({pattern})" for pattern in patterns))
    return bool(amounts.true_count > max(MANY_LABELS, amounts.false_count))


def infer_times(table: RawTable, name: str, raw: Column) -> tuple[Column, float | None]:
    """The `raw` cells of a time column as days. Also the largest, if they are day numbers and not dates."""
    text = F.col("text")
    day = parsing.day_number(text)
    first, second = (F.regexp_extract(text, parsing.YEAR_LAST, part).try_cast("int") for part in (1, 2))
    digits = parsing.digits_timestamp(text.try_cast("decimal(19, 0)"))
    [found] = (
        table.kept_rows.select(F.col(quoted(name)).cast("string").alias("text"))
        .filter(~parsing.is_gap(text))
        .agg(
            F.when(F.count(day) * 2 > F.count(text), F.max(day)).alias("last_day"),
            (F.count_if(first > 12) - F.count_if(second > 12)).alias("lead_of_days"),
            (F.count(digits) * 2 > F.count(text)).alias("in_digits"),
            F.min(F.when(first != second, text)).alias("unclear"),
        )
        .collect()
    )
    if found.unclear and not found.lead_of_days:
        raise DataError(
            f"{table.name}: {found.unclear!r} in column {name!r} may have the day or the month first. "
            'Set time_format for this table, such as "d/M/yyyy" or "M/d/yyyy H:mm:ss".'
        )

    text = F.trim(parsing.text_of(raw, table.type_of(name)))
    if found.last_day is not None:
        return parsing.day_number(text), found.last_day
    moment = parsing.timestamp(text, day_first=found.lead_of_days > 0)
    if found.in_digits:  # such as 2026013110, which must not be taken for Unix time
        worded = F.when(~text.rlike(r"^\d+$"), moment)
        moment = F.coalesce(parsing.digits_timestamp(text.try_cast("long")), worded)
    elif not table.is_text(name):
        moment = parsing.unix_timestamp(raw.try_cast("long"))
    return parsing.days(moment), None
