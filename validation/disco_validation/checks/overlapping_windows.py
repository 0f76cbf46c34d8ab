"""Whether the rows that are left, once those with overlapping windows are out, are still an experiment.

An earlier offer is settled before a row's arm is drawn, so leaving that row out biases nothing. A later offer
may follow from the arm or from the outcome, as under a frequency cap. It then reaches the arms unequally.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from disco.data import columns
from disco.data.gate_result import Check, verdict
from disco.data.preparation import Preparation, Reason

# Two arms' shares of interrupted rows must differ by both of these to fail.
MAX_GAP, STANDARD_ERRORS = 0.02, 4
MIN_OFFERS_KEPT = 1 / 3  # the share of the offers' rows that is left, over that of the control's rows
ADVICE = (
    "Leave those dates out with a `filter` or `training_window_days`, or shorten `outcome_window_days` "
    "to the time between offers."
)


def check_overlap(finished: DataFrame, preparation: Preparation) -> Iterator[Check]:
    if not any(entry.reason in Reason.overlapping() for entry in preparation.left_out):
        return
    reason, propensity = F.col(columns.LEFT_OUT), F.col(columns.PROPENSITY)
    drawn = F.col(columns.RANDOM) & (propensity.isNull() | ((propensity > 0) & (propensity != 1)))
    weight = F.coalesce(1 / propensity, F.lit(1.0))
    cells = (
        finished.filter(drawn & (reason.isNull() | reason.isin(*map(str, Reason.overlapping()))))
        .groupBy(
            F.floor(columns.TIME).alias("day"),
            F.col(columns.ARM).alias("arm"),
            F.coalesce(reason, F.lit("")).alias("reason"),
        )
        .agg(F.count("*").alias("rows"), F.sum(weight).alias("weight"), F.sum(weight**2).alias("squares"))
        .toArrow()
        .to_pandas()
    )
    control, *offers = preparation.arm_rows
    gaps = (_unequal_interruption(cells, control, offer) for offer in offers)
    fault = next(filter(None, gaps), None) or _usual_recipients_lost(cells, control)
    holds = "The rows whose windows overlap no other offer's are still an experiment."
    yield verdict("overlap", holds, fault and f"outcome windows overlap, and {fault} {ADVICE}")


def _unequal_interruption(cells: pd.DataFrame, control: str, offer: str) -> str | None:
    """Compares the two arms day by day, as their shares and the later offers may both change with time."""
    cells = cells[cells["arm"].isin([control, offer]) & (cells["reason"] != Reason.AFTER_OFFER)]
    cells = cells.assign(interrupted=cells["weight"] * (cells["reason"] == Reason.BEFORE_OFFER))
    days = cells.groupby(["day", "arm"])[["weight", "squares", "interrupted"]].sum().unstack().dropna()
    if days.empty or days["weight"].shape[1] < 2:
        return None
    weight, squares, interrupted = (pd.DataFrame(days[name]) for name in ("weight", "squares", "interrupted"))
    shares, effective = interrupted / weight, weight**2 / squares
    pooled = (shares * effective).sum(axis=1) / effective.sum(axis=1)
    precision = 1 / (1 / effective).sum(axis=1)
    mean = shares.T @ precision / precision.sum()
    error = np.sqrt((pooled * (1 - pooled)) @ precision) / precision.sum()
    if abs(mean[offer] - mean[control]) <= max(MAX_GAP, STANDARD_ERRORS * error):
        return None
    return (
        f"another offer followed within the window for {mean[control]:.0%} of {control!r} but "
        f"{mean[offer]:.0%} of {offer!r}. The effect would be wrong with those rows, and without them."
    )


def _usual_recipients_lost(cells: pd.DataFrame, control: str) -> str | None:
    """When the same users get offers again and again, only the others have rows left to learn from."""
    sums = cells.assign(kept=cells["rows"] * (cells["reason"] == ""), offer=cells["arm"] != control)
    sums = sums.groupby("offer")[["kept", "rows"]].sum().reindex([False, True])
    controls, offers = sums["kept"] / sums["rows"]
    if not offers < MIN_OFFERS_KEPT * controls:
        return None
    return (
        f"only {offers:.0%} of the offers' rows are clear of another offer, against {controls:.0%} of the "
        "control's. Those rows say little about the users who usually get offers."
    )
