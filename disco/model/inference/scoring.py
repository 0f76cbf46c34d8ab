"""Tables in, arrays out, in chunks that stay in the processor's cache."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from disco.data.labels import Column, Table, as_numbers, column_names, require_columns
from disco.errors import DataError
from disco.model.inference.posterior import Evidence, Posterior
from disco.model.nn.predictor import Predictor, Treated
from disco.model.threads import in_threads

CHUNK_ROWS = {"cpu": 1 << 15, "cuda": 1 << 20}
ENSEMBLE_WIDTH = 4  # roughly, over the distilled network's; its chunks are that much shorter


def outcomes(predictor: Predictor, table: Table) -> np.ndarray:
    """Layer 2: (rows, arms)."""
    return from_features(predictor, table, predictor.outcomes)


def from_features(predictor: Predictor, table: Table, work: Callable[[Tensor], Tensor]) -> np.ndarray:
    require_columns(table, [name for name, _ in predictor.encoder.slots])
    values = predictor.encoder(table)
    width = ENSEMBLE_WIDTH if predictor.distilled is None or predictor.wide else 1
    return _in_chunks(
        lambda rows: work(values[:, rows].to(predictor.device)), len(table), predictor.device, width
    ).T


def uplifts(predictor: Predictor, outcomes: np.ndarray) -> np.ndarray:
    """(rows, offers)."""
    if (effects := predictor.constant_effects()) is not None:
        # Subtraction would leave differences of rounding, which a ranking would take for segments.
        return np.repeat((effects[1:] - effects[0]).cpu().numpy()[None], len(outcomes), axis=0)
    return np.asarray(outcomes[:, 1:] - outcomes[:, :1])


def evidence(predictor: Predictor, table: Table) -> Evidence:
    """Whatever the table holds of x, t and y."""
    profile, present, rows = predictor.spec.profile, set(column_names(table)), len(table)
    treatment, outcome = profile.treatment.columns, profile.outcome.name
    has_x = any(feature.name in present for feature in profile.features) or not predictor.encoder.slots
    if has_x:
        require_columns(table, [name for name, _ in predictor.encoder.slots])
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


def ask(
    predictor: Predictor, evidence: Evidence, question: Callable[[Posterior, slice], Tensor]
) -> np.ndarray:
    """Puts a question to each chunk's posterior. Rows are on the answer's last axis."""

    def answer(rows: slice) -> Tensor:
        return question(Posterior(predictor, evidence.part(rows, predictor.device)), rows)

    return _in_chunks(answer, len(evidence.outcome), predictor.device, ENSEMBLE_WIDTH)


def _in_chunks(work: Callable[[slice], Tensor], rows: int, device: torch.device, width: int) -> np.ndarray:
    count = max(math.ceil(rows * width / CHUNK_ROWS[device.type]), 1)
    chunks = [slice(rows * part // count, rows * (part + 1) // count) for part in range(count)]

    @torch.inference_mode()
    def answer(chunk: slice) -> np.ndarray:
        return work(chunk).cpu().numpy()

    return np.concatenate(in_threads(answer, chunks, worthwhile=device.type == "cpu"), axis=-1)
