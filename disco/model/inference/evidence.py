"""What a table holds about each row's user, as tensors."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from disco.data import columns, history_frames
from disco.data.history import Timeline, Visits
from disco.data.labels import Column, Table, as_numbers, column_names, require_columns
from disco.errors import DataError
from disco.model.nn.predictor import Predictor, Treated

Rows = slice | np.ndarray


class Evidence(NamedTuple):
    """Any of x, t and y for each row. Rows are on the last axis."""

    values: Tensor
    has_x: Tensor
    treated: Treated
    outcome: Tensor  # NaN where there is none

    def part(self, rows: Rows, device: torch.device) -> Self:
        values, has_x, outcome, *treated = (
            each[..., rows].to(device) for each in (self.values, self.has_x, self.outcome, *self.treated)
        )
        return type(self)(values, has_x, Treated(*treated), outcome)


class Log(NamedTuple):
    """Exposures with a treatment, an outcome and a time, in order of user and time."""

    evidence: Evidence
    visits: Visits
    by_rule: np.ndarray  # whether each was not left to chance
    rows: np.ndarray  # where each was in its table

    @classmethod
    def of(cls, evidence: Evidence, visits: Visits, by_rule: np.ndarray) -> Self:
        arm, outcome = evidence.treated.arm.numpy(), evidence.outcome.numpy()
        rows = np.flatnonzero(
            evidence.treated.known.numpy() & np.isfinite(outcome) & np.isfinite(visits.time)
        )
        rows = rows[np.lexsort((outcome[rows], arm[rows], visits.time[rows], visits.user[rows]))]
        return cls(evidence.part(rows, evidence.outcome.device), visits.take(rows), by_rule[rows], rows)

    def part(self, rows: np.ndarray, device: torch.device) -> Self:
        return type(self)(
            self.evidence.part(rows, device), self.visits.take(rows), self.by_rule[rows], self.rows[rows]
        )


class History(NamedTuple):
    log: Log
    asked: Visits  # for each row that a question is about


def from_frame(predictor: Predictor, table: Table, *, features_only: bool = False) -> Evidence:
    """Whatever a user's own table holds of x, t and y."""
    profile, present, rows = predictor.spec.profile, set(column_names(table)), len(table)
    treatment, outcome = profile.treatment.columns, profile.outcome.name
    has_x = any(feature.name in present for feature in profile.features) or not predictor.encoder.slots
    if has_x:
        require_columns(table, [name for name, _ in predictor.encoder.slots])
    if features_only:
        present = set()
    if present & set(treatment):
        require_columns(table, treatment)
    gaps = pd.Series(np.full(rows, np.nan))
    t: list[Column] = [table[name] if name in present else gaps for name in treatment]
    y = as_numbers(outcome, table[outcome] if outcome in present else gaps)
    if profile.outcome.binary and (odd := ~np.isnan(y) & (y != 0) & (y != 1)).any():
        raise DataError(
            f"{profile.outcome.name!r} was 0 or 1 in training, but {odd.sum():,} rows hold other values."
        )
    return Evidence(
        predictor.encoder(table) if has_x else torch.zeros(len(predictor.encoder.slots), rows),
        torch.full((rows,), has_x),
        Treated(*predictor.coder(t)),
        torch.tensor(y, dtype=torch.float32),
    )


def logged_history(
    predictor: Predictor, log: pd.DataFrame, users: pd.DataFrame, timeline: Timeline
) -> History:
    """From a user's own log. A row with no treatment or no outcome is not evidence."""
    profile, features = predictor.spec.profile, dict.fromkeys(name for name, _ in predictor.encoder.slots)
    names = [timeline.user_id, timeline.time, *profile.treatment.columns, profile.outcome.name, *features]
    if missing := [name for name in names if name not in log]:
        raise DataError(f"`history` lacks {missing}. It needs each exposure's columns, named as in `fit`.")
    log = log.dropna(subset=[profile.outcome.name, *profile.treatment.columns])
    then, now = history_frames.visits(log, users, timeline)
    return History(
        Log.of(from_frame(predictor, log), then, history_frames.chosen_by_rule(log, timeline)), now
    )


def from_prepared(predictor: Predictor, exposures: Table) -> Evidence:
    """An arm that the model never saw counts as no evidence."""
    treated = prepared_treatment(predictor, exposures)
    outcome = torch.tensor(as_numbers(columns.OUTCOME, exposures[columns.OUTCOME]), dtype=torch.float32)
    everyone = torch.ones_like(treated.known)
    return Evidence(
        predictor.encoder(exposures), everyone, treated, outcome.masked_fill(~treated.known, torch.nan)
    )


def prepared_log(predictor: Predictor, exposures: Table) -> Log:
    certain = as_numbers(columns.PROPENSITY, exposures[columns.PROPENSITY]) == 1
    by_rule = certain | ~np.asarray(exposures[columns.RANDOM], bool)
    return Log.of(from_prepared(predictor, exposures), prepared_visits(exposures), by_rule)


def prepared_treatment(predictor: Predictor, exposures: Table) -> Treated:
    names = [columns.dose(position) for position in range(len(predictor.coder.treatment.doses))]
    return Treated(*predictor.coder([exposures[name] for name in names or [columns.ARM]], strict=False))


def prepared_visits(exposures: Table) -> Visits:
    return Visits(np.asarray(exposures[columns.USER_HASH]), as_numbers(columns.TIME, exposures[columns.TIME]))
