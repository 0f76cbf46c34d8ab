"""Checks Layer 3 against what held-out users went on to do."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from disco.data import columns
from disco.evaluation.records import Layer3
from disco.evaluation.tally import GROUPS, group_of, replicates
from disco.metrics.estimate import Estimate

FORECASTS = ("model", "it_repeats", "ignore_it")


def summarise_layer3(exposures: pa.Table, forecasts: Mapping[str, np.ndarray]) -> np.ndarray:
    """(groups, 4): the number of exposures with a past, then each forecast's sum of squared errors."""
    errors = np.stack([forecasts[name] for name in FORECASTS]) - exposures[columns.OUTCOME].to_numpy()
    known = ~np.isnan(errors).any(axis=0)
    group = group_of(exposures[columns.USER_HASH].to_numpy()[known])
    terms = [np.ones(len(group)), *errors[:, known] ** 2]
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
