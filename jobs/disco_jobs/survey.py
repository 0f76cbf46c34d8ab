"""Settles how a table spells its numbers and times, from all its rows, or refuses to guess."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from pyspark.sql import functions as F

from disco.errors import DataError
from disco.preparation import FeatureType
from disco.spark_text import quoted
from disco_jobs import spelling
from disco_jobs.sources import RAGGED, RawTable


@dataclass(frozen=True)
class Numbers:
    decimal: str = "."
    types: Mapping[str, FeatureType] = field(default_factory=dict)  # "string" if it is mostly not numbers


@dataclass(frozen=True)
class Times:
    day_first: bool = False
    last_day: float | None = None  # the largest, when the times are day numbers and not dates


def survey_numbers(table: RawTable, names: Sequence[str], labels: Collection[str]) -> Numbers:
    """Looks at the text columns that may hold numbers. Those known to be `labels` have no say."""
    if not names:
        return Numbers()
    text = F.col("text")
    point, comma = spelling.is_number(text, "."), spelling.is_number(text, ",")
    # A lone 1.234 is a fraction unless the file has the separator that goes with decimal commas.
    two_ways = point & comma & text.rlike("[.,]" if table.delimiter == ";" else ",")
    is_label = F.col("position").isin([position for position, name in enumerate(names) if name in labels])
    columns = (
        table.rows.filter(F.col(RAGGED).isNull())
        .select(F.posexplode(F.array(*map(quoted, names))).alias("position", "text"))
        .filter(~spelling.is_gap(text))
        .groupBy("position")
        .agg(
            F.when(F.avg(text.rlike(spelling.NUMBER_LIKE).cast("int")) < 0.5, "string")
            # As a number, the code 01234 would reach the registered model as another label.
            .when(is_label & F.some(text.rlike(r"^0\d")), "string")
            .when(F.every(F.lower(text).isin("true", "false")), "boolean")
            .when(F.every(text.rlike(r"^[-+]?\d+$")), "long")
            .otherwise("double")
            .alias("type"),
            F.sum(comma.cast("int") - point.cast("int")).alias("lead_of_commas"),
            F.min(F.when(two_ways, text)).alias("unclear"),
        )
        .orderBy("position")
        .collect()
    )
    numeric = [
        column for column in columns if column.type != "string" and names[column.position] not in labels
    ]
    lead = sum(column.lead_of_commas for column in numeric)
    unclear = next((column for column in numeric if column.unclear), None)
    if unclear and not lead and not table.source.decimal:
        raise DataError(
            f"{table.name}: {unclear.unclear!r} in column {names[unclear.position]!r} may be a fraction or "
            f'thousands. Set decimal = "." or decimal = "," for this table.'
        )
    return Numbers(
        decimal=table.source.decimal or ("," if lead > 0 else "."),
        types={names[column.position]: column.type for column in columns},
    )


def survey_times(table: RawTable, name: str) -> Times:
    """Looks at a time column that holds text or numbers."""
    text = F.col("text")
    day = spelling.day_number(text)
    first, second = (F.regexp_extract(text, spelling.YEAR_LAST, part).try_cast("int") for part in (1, 2))
    [found] = (
        table.rows.select(F.col(quoted(name)).cast("string").alias("text"))
        .filter(~spelling.is_gap(text))
        .agg(
            F.when(F.count(day) * 2 > F.count(text), F.max(day)).alias("last_day"),
            (F.count_if(first > 12) - F.count_if(second > 12)).alias("lead_of_days"),
            F.min(F.when(first != second, text)).alias("unclear"),
        )
        .collect()
    )
    if found.unclear and not found.lead_of_days:
        raise DataError(
            f"{table.name}: {found.unclear!r} in column {name!r} may have the day or the month first. "
            'Set time_format for this table, such as "d/M/yyyy" or "M/d/yyyy H:mm:ss".'
        )
    return Times(day_first=found.lead_of_days > 0, last_day=found.last_day)
