"""Training rows as tensors."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from disco.data import columns
from disco.data.history import thinned
from disco.data.labels import Table, as_labels, as_numbers
from disco.data.profile import Categorical, Profile, Treatment
from disco.data.weights import Weights, positions, sample_weights
from disco.model.inference.evidence import prepared_treatment
from disco.model.inputs import Slot
from disco.model.nn.predictor import Predictor, Treated
from disco.model.outcomes.family import Parameters
from disco.model.training import collectives


class Exposures(NamedTuple):
    """An exposure for each row."""

    code: Tensor  # (rows, width)
    arm: Tensor
    outcome: Tensor
    sides: Tensor  # (rows, side outcomes); NaN at a dose that is near no offer
    weight: Tensor  # for learning; 0 where there is no exposure
    design_weight: Tensor  # the inverse propensity; 0 unless chance chose between this arm and others
    sample_weight: Tensor  # the user's own, which is a factor of both
    compared: Tensor  # whether another arm ran in the row's period; if not, it teaches only the baseline
    period: Tensor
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

    @property
    def rows(self) -> Tensor:
        """Row numbers. Users are in a random order, so any first few are a fair sample."""
        return torch.arange(len(self.fold_key), device=self.fold_key.device)


def fold_keys(user_hash: np.ndarray, seed: int) -> np.ndarray:
    return np.asarray(pd.util.hash_array(user_hash ^ seed) >> 1, np.int64)


def collect(predictor: Predictor, batches: Iterable[Table], seed: int) -> tuple[Predictor, Examples]:
    """Encodes prepared rows as they arrive, and puts them in an order that their arrival does not affect.

    The predictor that it returns knows every level of every label.
    """
    slots, features = predictor.encoder.slots, predictor.encoder.features
    labels: dict[str, list[pa.DictionaryArray]] = {
        name: [] for name, _ in slots if isinstance(features[name], Categorical)
    }
    values, users, times, now = [], [], [], []
    for batch in batches:
        values.append(predictor.encoder(batch))
        users.append(np.asarray(batch[columns.USER_HASH]))
        times.append(as_numbers(columns.TIME, batch[columns.TIME]))
        now.append(_exposures(predictor, batch))
        for name, parts in labels.items():
            parts.append(as_labels(batch[name]))
    predictor = predictor.changed({}, rare_levels=_rare_levels(predictor.spec.profile, labels))
    device = predictor.device
    keys = torch.from_numpy(fold_keys(np.concatenate(users), seed)).to(device)
    order = _order(keys, torch.from_numpy(np.concatenate(times)), torch.cat([part.outcome for part in now]))

    # Each batch goes straight to its sorted place, so that the features are never held three times.
    sorted_values = torch.empty(len(order), len(slots), device=device)
    sorted_places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=device))
    for places in reversed(sorted_places.split([len(part) for part in users])):
        encoded = values.pop()
        for name in predictor.spec.rare_levels:
            encoded.numpy()[slots.index((name, False))] = predictor.encoder.codes(name, labels[name].pop())
        sorted_values[places] = encoded.to(device).T
    if predictor.spec.profile.timeline and not (kept := thinned(keys[order].cpu().numpy())).all():
        order, sorted_values = order[torch.from_numpy(kept)], sorted_values[torch.from_numpy(kept)]
    exposures = _balance_periods(_join(now, order), predictor.coder.treatment)
    return predictor, Examples(slots, sorted_values, keys[order], exposures)


def _order(keys: Tensor, *tie_breaks: Tensor) -> Tensor:
    """As `np.lexsort` would give, but on the device of `keys`."""
    in_order, order = keys.sort(stable=True)
    if in_order.diff().all():
        return order
    order = torch.arange(len(keys), device=keys.device)
    for values in reversed([keys, *tie_breaks]):
        order = order[values.to(keys.device)[order].argsort(stable=True)]
    return order


def _rare_levels(profile: Profile, labels: dict[str, list[pa.DictionaryArray]]) -> dict[str, tuple[str, ...]]:
    """Those that the profile lacks, because it describes a sample and keeps only the commonest."""
    found = {}
    for feature in profile.features:
        if isinstance(feature, Categorical):
            own = {level for part in labels[feature.name] for level in part.dictionary.to_pylist()}
            if rare := set().union(*collectives.gather(own)) - feature.shares.keys():
                found[feature.name] = tuple(sorted(rare))
    return found


def _exposures(predictor: Predictor, batch: Table) -> Exposures:
    outcome = as_numbers(columns.OUTCOME, batch[columns.OUTCOME])
    treated = prepared_treatment(predictor, batch)
    weights = Weights.of(predictor.coder.treatment, batch)
    drawn = weights.inverse_propensity > 0
    compared = drawn | weights.by_rule
    weight = np.where(drawn, weights.inverse_propensity, 1) * weights.importance
    known = torch.tensor(weight * np.isfinite(outcome), dtype=torch.float32) * treated.known
    names = predictor.spec.profile.sides
    sides = np.array([as_numbers(name, batch[columns.side(name)]) for name in names], np.float32)
    sides = sides.reshape(len(names), len(outcome)).T
    sides[positions(batch[columns.ARM], predictor.coder.treatment.arms) < 0] = np.nan
    return Exposures(
        code=treated.code.T,
        arm=treated.arm,
        outcome=predictor.family.winsorise(torch.tensor(outcome, dtype=torch.float32).nan_to_num()),
        sides=torch.from_numpy(sides),
        weight=known,
        design_weight=known * torch.from_numpy(drawn),
        sample_weight=torch.tensor(sample_weights(batch), dtype=torch.float32),
        compared=torch.from_numpy(compared),
        period=torch.from_numpy(weights.period),
        lineup=torch.from_numpy(weights.lineup),
    )


def _join(parts: list[Exposures], order: Tensor) -> Exposures:
    joined = Exposures(*(torch.cat(pieces).to(order.device)[order] for pieces in zip(*parts, strict=True)))
    total, count = collectives.all_sum(torch.stack([joined.weight.sum(), (joined.weight > 0).sum()]))
    unit = count / total.clamp_min(1e-12)
    return joined._replace(weight=joined.weight * unit, design_weight=joined.design_weight * unit)


def _balance_periods(now: Exposures, treatment: Treatment) -> Exposures:
    """Gives an arm's rows in a period their mean inverse propensity.

    That keeps time from passing for an effect. The rest of a logged propensity mostly repeats what the
    features say, and weighting by it would only add noise: calibration corrects what that misses.
    """
    if treatment.doses:
        return now
    arms, drawn = len(treatment.arms), now.design_weight > 0
    cell, sums = now.period * arms + now.arm, now.weight.new_zeros(2, max(len(treatment.periods), 1) * arms)
    sums = sums.double().index_add_(
        1, cell, torch.stack([now.design_weight, drawn * now.sample_weight]).double()
    )
    total, count = collectives.all_sum(sums)
    balanced = (total / count).float()[cell] * now.sample_weight
    return now._replace(weight=torch.where(drawn, balanced, now.weight))
