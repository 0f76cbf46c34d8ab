"""Each exposure's propensity, and what it may be compared with, for training, evaluation and the gate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from disco.data import columns
from disco.data.labels import Column, Table, as_labels, as_numbers, column_names, rows_of
from disco.data.periods import OTHER_DOSE
from disco.data.profile import Treatment

BEFORE_CHANGE = 0.15  # what a row counts for if responses have changed since


@dataclass(frozen=True)
class Weights:
    """Arrays with an entry for each prepared row."""

    inverse_propensity: np.ndarray  # stabilised by the arm's share; 0 in a row that is compared with none
    importance: np.ndarray  # of the row's period, less before a change, and times its sample weight
    period: np.ndarray
    lineup: np.ndarray  # which of `lineups` ran in the row's period
    by_rule: np.ndarray  # the rows of a mixed log that were not random; they are compared with none

    @classmethod
    def of(cls, treatment: Treatment, table: pd.DataFrame | pa.Table) -> Self:
        labels, periods = _labels(treatment), treatment.periods
        arm = positions(table[columns.ARM], labels, gap=OTHER_DOSE)
        weight = inverse_propensity(treatment, arm, as_numbers(columns.PROPENSITY, table[columns.PROPENSITY]))
        mixed = treatment.assignment == "mixed"
        by_rule = ~np.asarray(table[columns.RANDOM], bool) if mixed else np.zeros(len(arm), bool)
        weight = weight * (arm >= 0) * ~by_rule
        own = sample_weights(table)
        if treatment.changed_at is not None:
            own[as_numbers(columns.TIME, table[columns.TIME]) < treatment.changed_at] *= BEFORE_CHANGE
        if not periods:
            first = np.zeros(len(arm), np.intp)
            return cls(weight, own, first, first, by_rule)
        period = periods_of(treatment, as_numbers(columns.TIME, table[columns.TIME]))
        factors = np.array([[each.factors.get(label, np.inf) for label in labels] for each in periods])
        importance = np.array([each.importance for each in periods])[period]
        return cls(
            inverse_propensity=weight / factors[period, arm],
            importance=own * np.where(by_rule, 1, importance),
            period=period,
            lineup=_lineups(treatment)[1][period],
            by_rule=by_rule,
        )


def sample_weights(table: pd.DataFrame | pa.Table) -> np.ndarray:
    given = columns.WEIGHT in column_names(table)
    return np.array(table[columns.WEIGHT], np.float64) if given else np.ones(len(table))


def left_to_chance[AnyTable: Table](exposures: AnyTable) -> AnyTable:
    """A row with propensity 1 says nothing about the other arms, and would bias the comparison with them."""
    drawn = as_numbers(columns.PROPENSITY, exposures[columns.PROPENSITY]) != 1
    return exposures if drawn.all() else rows_of(exposures, drawn)


def periods_of(treatment: Treatment, time: np.ndarray) -> np.ndarray:
    starts = [each.start for each in treatment.periods]
    return np.asarray(np.searchsorted(starts, time, side="right") - 1).clip(0)


def inverse_propensity(treatment: Treatment, arm: np.ndarray, logged: np.ndarray) -> np.ndarray:
    """The arm's share over the row's propensity, which is that share where none is logged."""
    shares = np.array(treatment.shares)[arm] if treatment.shares else 1
    with np.errstate(divide="ignore"):
        return np.asarray(np.where(np.isnan(logged), 1, shares / logged))


def lineups(treatment: Treatment) -> np.ndarray:
    """Each set of arms that ran side by side in some period, as flags (lineups, arms)."""
    return _lineups(treatment)[0][:, : len(treatment.arms)]


def lineup_shares(treatment: Treatment) -> np.ndarray:
    """Each lineup's share of the compared rows, counted by their importance."""
    rows = [each.importance * sum(each.rows.values()) for each in treatment.periods] or [1]
    return np.asarray(np.bincount(_lineups(treatment)[1], rows) / (sum(rows) or 1))


def positions(arms: Column, labels: Sequence[str], gap: str | None = None) -> np.ndarray:
    """Each row's place among `labels`, or -1. A gap is read as the label `gap`."""
    found = as_labels(arms)
    places = pd.Index(labels).get_indexer(pd.Index([*found.dictionary.to_pylist(), gap]))
    return np.asarray(places[found.indices.fill_null(len(places) - 1).to_numpy()])


def _labels(treatment: Treatment) -> tuple[str, ...]:
    return (*treatment.arms, OTHER_DOSE) if treatment.doses else treatment.arms


def _lineups(treatment: Treatment) -> tuple[np.ndarray, np.ndarray]:
    """The distinct lineups, and each period's."""
    labels = _labels(treatment)
    ran = [[label in each.rows for label in labels] for each in treatment.periods] or [[True] * len(labels)]
    if treatment.doses:  # the doses may differ between any two periods
        return np.array(ran), np.arange(len(ran))
    distinct, of_period = np.unique(ran, axis=0, return_inverse=True)
    return distinct, of_period.ravel()
