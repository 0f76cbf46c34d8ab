"""Settles how a table spells its numbers and times, from all its rows, or refuses to guess."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F

from disco.data.preparation import FeatureType
from disco.data.spark_text import quoted
from disco.errors import DataError
from disco_jobs.reading import parsing
from disco_jobs.reading.sources import RawTable

SAMPLED_ROWS = 10_000
MANY_LABELS = 50


@dataclass(frozen=True)
class Numbers:
    decimal: str = "."
    types: Mapping[str, FeatureType] = field(default_factory=dict)  # "string" if it is mostly not numbers


@dataclass(frozen=True)
class Times:
    day_first: bool = False
    in_digits: bool = False  # such as 2026013110, which is also a count of seconds
    last_day: float | None = None  # the largest, when the times are day numbers and not dates


def survey_numbers(table: RawTable, names: Sequence[str], labels: Collection[str]) -> Numbers:
    """Looks at the text columns that may hold numbers. Those known to be `labels` have no say."""
    if not names:
        return Numbers()
    text = F.col("text")
    point, comma = parsing.is_number(text, "."), parsing.is_number(text, ",")
    # A lone 1.234 is a fraction unless the file has the separator that goes with decimal commas.
    two_ways = point & comma & text.rlike("[.,]" if table.delimiter == ";" else ",")
    is_label = F.col("position").isin([position for position, name in enumerate(names) if name in labels])
    boolean = F.lower(text).isin("true", "false")
    like = point | text.rlike(parsing.NUMBER_LIKE) | text.rlike(parsing.DATE_LIKE)
    amount = like | text.rlike(parsing.WITH_UNIT)
    amounts, words = (F.approx_count_distinct(F.when(which, text), 0.1) for which in (amount, ~amount))
    # Counting distinct values finds the numbers in a column whose rows mostly say "unknown".
    numeric = (F.avg(like.cast("int")) >= 0.5) | (amounts > F.greatest(words, F.lit(parsing.FEW_NUMBERS)))
    columns = (
        table.sound_rows.select(F.posexplode(F.array(*map(quoted, names))).alias("position", "text"))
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
            F.min(F.when(two_ways, text)).alias("unclear"),
        )
        .orderBy("position")
        .collect()
    )
    voters = [
        column for column in columns if column.type != "string" and names[column.position] not in labels
    ]
    lead = sum(column.lead_of_commas for column in voters)
    unclear = next((column for column in voters if column.unclear), None)
    if unclear and not lead and not table.source.decimal:
        raise DataError(
            f"{table.name}: {unclear.unclear!r} in column {names[unclear.position]!r} may be a fraction or "
            f'thousands. Set decimal = "." or decimal = "," for this table.'
        )
    return Numbers(
        decimal=table.source.decimal or ("," if lead > 0 else "."),
        types={names[column.position]: column.type for column in columns},
    )


def amounts_as_text(table: RawTable, names: Sequence[str]) -> set[str]:
    """The columns that a typed table declares as text, but whose first rows are not labels."""
    if not names:
        return set()
    sample = table.sound_rows.select(*map(quoted, names)).limit(SAMPLED_ROWS).toArrow()
    return {name for name in names if holds_amounts(sample[name])}


def holds_amounts(texts: pa.ChunkedArray) -> bool:
    """Many different fractions, amounts or dates. Whole numbers that were stored as text are codes."""
    distinct = pc.unique(texts)
    patterns = (r"^-?\p{Sc}?\d[\d,]*[.,]\d+ ?[%\p{Sc}]?$", parsing.WITH_UNIT, parsing.DATE_LIKE)
    amounts = pc.match_substring_regex(distinct, "|".join(f"({pattern})" for pattern in patterns))
    return bool(amounts.true_count > max(MANY_LABELS, amounts.false_count))


def survey_times(table: RawTable, name: str) -> Times:
    """Looks at a time column that holds text or numbers."""
    text = F.col("text")
    day = parsing.day_number(text)
    first, second = (F.regexp_extract(text, parsing.YEAR_LAST, part).try_cast("int") for part in (1, 2))
    digits = parsing.digits_timestamp(text.try_cast("decimal(19, 0)"))
    [found] = (
        table.sound_rows.select(F.col(quoted(name)).cast("string").alias("text"))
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
    return Times(day_first=found.lead_of_days > 0, in_digits=found.in_digits, last_day=found.last_day)
