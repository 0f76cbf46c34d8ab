"""Training rows as tensors."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from disco.data import columns
from disco.data.labels import Table, as_numbers
from disco.data.weights import Weights, inverse_propensity
from disco.model.inputs import Slot
from disco.model.nn.predictor import Predictor, Treated
from disco.model.outcomes.family import Parameters
from disco.model.training import collectives

CHUNK = 4096  # rows at a time in a pass over the examples, so that the layers stay in the cache


class Exposures(NamedTuple):
    """An exposure for each row. The weight is the inverse propensity, and 0 where there is no exposure."""

    code: Tensor  # (rows, width)
    arm: Tensor
    outcome: Tensor
    weight: Tensor
    compared: Tensor  # whether another arm ran in the row's period; if not, it teaches only the baseline
    lineup: Tensor  # which arms ran in the row's period

    @property
    def treated(self) -> Treated:
        return Treated(self.code.T, self.arm, self.weight > 0)

    def parameters(self, predictor: Predictor, embedding: Tensor) -> Parameters:
        """Each member's description of these outcomes, at the level of the times when they happened.

        A row that is compared with none counts as having had the average treatment.
        """
        parameters: Parameters = predictor.action.mechanism(embedding, self.code.T * self.compared)
        if predictor.lineup_offsets is None:
            return parameters
        offsets = predictor.lineup_offsets(self.lineup)
        return Parameters(*(part + offset for part, offset in zip(parameters, offsets, strict=True)))

    def take(self, rows: Tensor) -> Self:
        return type(self)(*(part.index_select(0, rows) for part in self))


class Examples(NamedTuple):
    slots: Sequence[Slot]
    values: Tensor  # (rows, slots)
    fold_key: Tensor  # a random number that all of a user's rows share; it decides their fold
    now: Exposures
    following: Exposures  # the same user's next exposure

    @property
    def rows(self) -> Tensor:
        """Row numbers. Users are in a random order, so any first few are a fair sample."""
        return torch.arange(len(self.fold_key), device=self.fold_key.device)


def read_treatment(predictor: Predictor, table: Table, *, following: bool = False) -> Treated:
    """The treatment in a prepared table. One that the model never saw counts as unknown."""
    arm, dose = (columns.NEXT_ARM, columns.next_dose) if following else (columns.ARM, columns.dose)
    names = [dose(position) for position in range(len(predictor.coder.treatment.doses))] or [arm]
    return Treated(*predictor.coder([table[name] for name in names], strict=False))


def collect(predictor: Predictor, batches: Iterable[Table], seed: int) -> Examples:
    """Encodes prepared rows as they arrive, and puts them in an order that their arrival does not affect."""
    values, users, times, now, following = [], [], [], [], []
    for batch in batches:
        values.append(predictor.encoder(batch))
        users.append(np.asarray(batch[columns.USER_HASH]))
        times.append(as_numbers(columns.TIME, batch[columns.TIME]))
        now.append(_exposures(predictor, batch, following=False))
        following.append(_exposures(predictor, batch, following=True))
    fold_keys = (pd.util.hash_array(np.concatenate(users) ^ seed) >> 1).astype(np.int64)
    outcomes = torch.cat([part.outcome for part in now]).numpy()
    order = torch.from_numpy(np.lexsort((outcomes, np.concatenate(times), fold_keys)))

    # Each batch goes straight to its sorted place, so that the features are never held three times.
    sorted_values = torch.empty(len(order), len(predictor.encoder.slots))
    for places in reversed(order.argsort().split([len(part) for part in users])):
        sorted_values[places] = values.pop().T
    device = predictor.device
    return Examples(
        predictor.encoder.slots,
        sorted_values.to(device),
        torch.from_numpy(fold_keys)[order].to(device),
        _join(now, order, device),
        _join(following, order, device),
    )


def _exposures(predictor: Predictor, batch: Table, *, following: bool) -> Exposures:
    name = columns.NEXT_OUTCOME if following else columns.OUTCOME
    outcome = as_numbers(name, batch[name])
    treatment = predictor.coder.treatment
    treated = read_treatment(predictor, batch, following=following)
    weights = Weights.of(treatment, batch)
    compared = weights.inverse_propensity > 0
    if following:
        logged = as_numbers(columns.NEXT_PROPENSITY, batch[columns.NEXT_PROPENSITY])
        weight = inverse_propensity(treatment, treated.arm.numpy(), logged) * compared
    else:
        weight = np.where(compared, weights.inverse_propensity, 1) * weights.importance
    return Exposures(
        treated.code.T,
        treated.arm,
        predictor.family.winsorise(torch.tensor(outcome, dtype=torch.float32).nan_to_num()),
        torch.tensor(weight * np.isfinite(outcome), dtype=torch.float32) * treated.known,
        torch.from_numpy(compared),
        torch.from_numpy(weights.lineup),
    )


def _join(parts: list[Exposures], order: Tensor, device: torch.device) -> Exposures:
    joined = Exposures(*(torch.cat(pieces)[order].to(device) for pieces in zip(*parts, strict=True)))
    total, count = collectives.all_sum(torch.stack([joined.weight.sum(), (joined.weight > 0).sum()]))
    return joined._replace(weight=joined.weight * count / total.clamp_min(1e-12))
