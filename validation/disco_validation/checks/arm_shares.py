"""Whether the arms' sizes match the logged propensities: a test for sample ratio mismatch."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from pyspark.sql import DataFrame, Row, Window
from pyspark.sql import functions as F

from disco.data import columns
from disco.data.gate_result import Check, verdict
from disco.data.periods import Period

# An arm's share must be off by both of these to fail. The first allows for propensities that were rounded.
SHARE_TOLERANCE = 0.01
SHARE_STANDARD_ERRORS = 4


def check_arm_shares(exposures: DataFrame, column: str, periods: Sequence[Period] = ()) -> Check:
    """Weighted by 1 / propensity, all arms that ran together must add up to the same number of rows.

    Errors are clustered by user, since a user who keeps one arm is one draw and not many.
    Rows that were not random have no propensity, and play no part.
    """
    spans = list(_spans(periods))
    starts = [start for start, _ in spans[1:]]
    span = F.size(F.filter(F.lit(starts), lambda start: start <= F.col(columns.TIME))) if starts else F.lit(0)
    weight = 1 / F.col(columns.PROPENSITY)
    by_user = (
        exposures.filter(F.col(columns.ARM).isNotNull() & (F.col(columns.PROPENSITY) > 0))
        .select(columns.USER_HASH, columns.ARM, span.alias("span"), weight.alias("w"))
        .repartition(columns.USER_HASH)
        .groupBy(columns.USER_HASH, "span", columns.ARM)
        .agg(F.count("*").alias("k"), F.sum("w").alias("w"))
        .withColumn("n", F.sum("k").over(Window.partitionBy(columns.USER_HASH, "span")))
    )
    # Sums for the cluster-robust variance. For one user: w is their weight and k their rows in the arm,
    # and n their rows in all arms.
    products = {"rows": "k", "w": "w", "ww": "w * w", "wn": "w * n", "nn": "k * n"}
    sums = (F.sum(F.expr(product)).alias(name) for name, product in products.items())
    cells = sorted(by_user.groupBy("span", columns.ARM).agg(*sums).collect())

    wrong: list[str] = []
    for place, arms in groupby(cells, lambda cell: cell.span):
        wrong += _mismatches([arm for arm in arms if not spans or arm[1] in spans[place][1]])
    fault = (
        f"the arms' sizes do not match the propensities in column {column!r}: {'; '.join(wrong[:10])}. "
        "Rows were lost, or the propensities are wrong."
    )
    return verdict("arm_shares", "The arms' sizes match the logged propensities.", fault if wrong else None)


def _spans(periods: Sequence[Period]) -> Iterator[tuple[float, set[str]]]:
    """When each set of arms starts, and the arms to check from then on.

    An arm may start or stop within a day or an hour, so none is checked in the day on either side of that.
    """
    lineups = [next(alike) for _, alike in groupby(periods, lambda period: set(period.rows))]
    ends = [*(later.start for later in lineups[1:]), math.inf]
    for place, (period, end) in enumerate(zip(lineups, ends, strict=False)):
        first, last = period.start + (place > 0), end - 1
        if first < last:
            yield from [(first, set(period.rows)), (last, set())]
        else:
            yield period.start, set()


def _mismatches(arms: Sequence[Row]) -> Iterator[str]:
    rows, squares = sum(arm.rows for arm in arms), sum(arm.nn for arm in arms)
    for arm in arms:
        expected = sum(other.rows * other.w for other in arms) / rows
        scale, gap = expected / rows, arm.w - expected
        variance = arm.ww - 2 * scale * arm.wn + scale**2 * squares
        # An arm may fall short because a few heavy rows never came up, which also hides their variance.
        variance += max(-gap, 0) * max(other.ww / other.w for other in arms)
        if abs(gap) > max(SHARE_TOLERANCE * expected, SHARE_STANDARD_ERRORS * math.sqrt(max(variance, 0))):
            yield f"{arm[1]!r} has {arm.rows:,} rows, {gap / expected:+.1%}"
