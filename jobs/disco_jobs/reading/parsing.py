"""Reads text as numbers, times and labels. Each function gives null for text that it cannot read."""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

MICROSECONDS_A_DAY = 86_400 * 10**6

DASHES = ("-", "--", "\u2013", "\u2014")
# Gaps among numbers and times. Among labels they are labels: "NA" is a region, and "None" an arm.
GAPS = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "?", *DASHES)
# Spark (Java) and the starter (Arrow's RE2) share the patterns here, so they must suit both.
# What was meant as a number, even if it cannot be read as one, such as "$12" or "5%".
NUMBER_LIKE = "(?iU)^(true|false|[-+\u2212" r"(\p{Sc} ]*[.,]?\d[\d.,'\p{Zs}]*(e[-+]?\d+)?[-%\p{Sc}) ]*)$"
DATE_LIKE = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[ -][a-z]{3,9}[ -]\d{2,4}|[a-z]{3,9} \d\d?, \d{4})([ T]\d\d?:.*)?$"
)
# A number with a unit, such as "12 kg" or "USD 12.50". "Store 12" is a label.
WITH_UNIT = (
    r"^-?(\d[\d.,]* ?\p{L}[\p{L}./]*|\p{L}{1,3}\.? ?-?\d[\d,]*[.,]\d\d"
    r"|([A-Z]{1,2}\p{Sc}|USD|EUR|GBP|CHF|CNY|RMB|JPY|KRW|INR|IDR|BRL|CAD|AUD|R[sp]\.?) ?-?\d[\d.,]*)$"
)
THOUSANDS = {".": "[, \u00a0\u202f']", ",": "[. \u00a0\u202f']"}  # by decimal mark
YEAR_LAST = r"^(\d{1,2})[-/](\d{1,2})[-/](\d{4})"
CLOCK = "[ H:mm[:ss]]"
WORDED_DATES = ("d MMM yyyy", "d-MMM-yyyy", "d MMMM yyyy", "MMM d, yyyy", "MMMM d, yyyy")


def is_gap(text: Column) -> Column:
    return text.isNull() | F.lower(text).isin(*GAPS)


def text_of(raw: Column, kind: T.DataType) -> Column:
    """A value of any type as text. The Spark form of `disco.data.labels.label_of`."""
    if not isinstance(kind, T.FractionalType):
        return raw.cast("string")
    whole = raw.try_cast("decimal(38, 0)")
    return F.when(raw % 1 == 0, whole.cast("string")).when(~F.isnan(raw), raw.cast("double").cast("string"))


def number_pattern(decimal: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}({THOUSANDS[decimal]}\d{{3}})+)"
    return "^[-+\u2212]?" rf"({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


def number(text: Column, decimal: str) -> Column:
    digits = F.translate(F.regexp_replace(text, THOUSANDS[decimal], ""), ",\u2212", ".-")
    return (
        F.when(text.rlike(number_pattern(decimal)), digits.try_cast("double"))
        .when(F.lower(text) == "true", 1.0)
        .when(F.lower(text) == "false", 0.0)
    )


def yes_or_no(text: Column) -> Column:
    return F.when(F.lower(text) == "yes", 1.0).when(F.lower(text) == "no", 0.0)


def label(text: Column) -> Column:
    """Undoes how a typed value was written out, so that 5.0 is "5" and TRUE is "true"."""
    return F.when(F.lower(text).isin("true", "false"), F.lower(text)).otherwise(whole_number(text))


def whole_number(text: Column) -> Column:
    return F.regexp_replace(text, r"^(-?\d+)\.0+$", "$1")


def timestamp(text: Column, day_first: bool) -> Column:
    iso = F.regexp_replace(text, YEAR_LAST, "$3-$2-$1" if day_first else "$3-$1-$2")
    iso = F.regexp_replace(iso, r"^(\d{1,2})\.(\d{1,2})\.(\d{4})", "$3-$2-$1")
    iso = F.regexp_replace(iso, r"^(\d{4})[./](\d{1,2})[./](\d{1,2})", "$1-$2-$3")
    worded = [F.try_to_timestamp(text, F.lit(pattern + CLOCK)) for pattern in WORDED_DATES]
    return (
        F.when(text.rlike(r"^\d+$"), unix_timestamp(text.try_cast("long")))
        .when(text.rlike(r"(?i)\d [AP]M$"), F.try_to_timestamp(iso, F.lit("yyyy-M-d h:mm[:ss] a")))
        # The cast alone would take "2026" for a date, and "10:30" for today.
        .when(iso.rlike(r"^\d{4}-\d{1,2}-\d{1,2}"), iso.try_cast("timestamp"))
        .otherwise(F.coalesce(*worded))
    )


def digits_timestamp(count: Column) -> Column:
    """20260131, to which the hour, the minute and the second may be joined."""
    digits = F.regexp_extract(count.cast("string"), r"^(19|20|21)\d{6}(\d\d){0,3}$", 0)
    return F.try_to_timestamp(F.rpad(digits, 14, "0"), F.lit("yyyyMMddHHmmss"))


def unix_timestamp(count: Column) -> Column:
    """20260131, or Unix time in seconds, milliseconds, microseconds or nanoseconds, told apart by size.

    A count outside the years 1985 to 2039 is more likely a date in digits, such as 2601311030.
    """
    moment = F.when(count < 10**8, digits_timestamp(count))
    for per_second, microseconds in (
        (1, count * 10**6),
        (10**3, count * 10**3),
        (10**6, count),
        (10**9, F.call_function("div", count, F.lit(10**3))),
    ):
        plausible = count.between(5 * 10**8 * per_second, 22 * 10**8 * per_second)
        moment = moment.when(plausible, F.timestamp_micros(microseconds))
    return moment


def day_number(text: Column) -> Column:
    """A count of days from any start. A larger number may be an Excel date, so it is null."""
    return F.when(text.rlike(r"^-?\d{1,4}(\.\d*)?$"), text.try_cast("double"))


def days(moment: Column) -> Column:
    return F.unix_micros(moment) / MICROSECONDS_A_DAY
