"""Counts and examples for the message of a rule that has failed."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from disco.config import Config
from disco.data import columns

EXAMPLES = 3


def rows_where(wrong: Column, fault: str, rows: DataFrame, config: Config) -> list[str]:
    [(count, keys)] = rows.filter(wrong).agg(F.count("*"), _examples(F.col(columns.USER_ID))).collect()
    return [f"{fault} in {_rows(count)}{_such_as(keys, config)}."]


def repeats(column: str, fault: str, rows: DataFrame, _: Config) -> list[str]:
    repeated = (
        rows.filter(F.col(column).isNotNull())
        .groupBy(F.col(column).alias("key"))
        .agg(F.count("*").alias("copies"), F.min(columns.USER_ID).alias("user"))
        .filter("copies > 1")
    )
    [(count, keys)] = repeated.agg(F.sum("copies"), _examples(F.col("user"))).collect()
    # With no key in any row nothing repeats, and the rule on gaps says what is wrong.
    return [f"{fault}: {_rows(count)}, such as ids {_listed(keys)}."] if count else []


def unreadable_cells(rows: DataFrame, config: Config) -> list[str]:
    found = (
        rows.select(columns.USER_ID, F.inline(columns.UNREADABLE))
        .groupBy("table", "column", "wanted")
        .agg(F.count("*"), _examples(F.col("value")), _examples(F.col(columns.USER_ID)))
        .collect()
    )
    messages = []
    for table, column, wanted, count, values, keys in sorted(found):
        subject = f"column {column!r} of {table}" if column else f"each line of {table}"
        advice = " If it holds labels, list it in `categorical`." if column in config.features else ""
        messages.append(
            f"{subject} must hold {wanted}, but holds {_listed(values) or 'nothing'} "
            f"in {_rows(count)}{_such_as(keys, config)}.{advice if 'number' in wanted else ''}"
        )
    return messages


def _examples(values: Column) -> Column:
    """The smallest few, so that the message is the same on every run."""
    text = values.cast("string")
    return F.min_by(text, text, EXAMPLES)


def _such_as(keys: Sequence[str] | None, config: Config) -> str:
    if not keys:
        return ""
    if config.exposures.user_id:
        return f", such as ids {_listed(keys)}"
    return f", such as data rows {', '.join(keys)} (counted from 0)"


def _listed(values: Sequence[str] | None) -> str:
    return ", ".join(map(repr, dict.fromkeys(values or ())))


def _rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"
