"""Checks Layer 3 against what held-out users did on their next exposure."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from disco.data import columns
from disco.data.profile import Treatment
from disco.evaluation.records import Layer3
from disco.evaluation.tally import GROUPS, group_of, replicates
from disco.metrics.estimate import Estimate

FORECASTS = ("model", "it_repeats", "ignore_it")


def summarise_layer3(
    table: pa.Table, treatment: Treatment, forecast: Callable[[pa.Table], Mapping[str, np.ndarray]]
) -> np.ndarray:
    """(groups, 4): the number of pairs, then each forecast's sum of squared errors."""
    usable = pc.field(columns.NEXT_OUTCOME).is_valid()
    if not treatment.doses:
        usable &= pc.field(columns.ARM).isin(treatment.arms) & pc.field(columns.NEXT_ARM).isin(treatment.arms)
    pairs = table.filter(usable)
    if not len(pairs):
        return np.zeros((GROUPS, 1 + len(FORECASTS)))
    forecasts, actual = forecast(pairs), pairs[columns.NEXT_OUTCOME].to_numpy()
    group = group_of(pairs[columns.USER_HASH].to_numpy())
    terms = [np.ones(len(pairs)), *((forecasts[name] - actual) ** 2 for name in FORECASTS)]
    return np.stack([np.bincount(group, term, GROUPS) for term in terms], axis=1)


def conclude_layer3(sums: np.ndarray) -> Layer3 | None:
    present = sums[:, 0] > 0
    if present.sum() < 2:
        return None
    pairs, *totals = replicates(sums, present).T
    errors = {name: total / pairs for name, total in zip(FORECASTS, totals, strict=True)}
    return Layer3(
        pairs=int(pairs[0]),
        errors={name: Estimate.from_replicates(error) for name, error in errors.items()},
        leads={name: Estimate.from_replicates(errors[name] - errors["model"]) for name in FORECASTS[1:]},
    )
