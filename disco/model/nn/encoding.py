"""Columns to numbers, in two steps.

`Encoder` reads each column once, into one or two rows of a float32 matrix. `Basis` spreads those values over
the network's inputs, a batch at a time and on the device, so that the wide form is never stored.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from disco.data.labels import Column, as_labels, as_numbers
from disco.data.profile import Categorical, Numeric, moments_of
from disco.model.threads import in_threads

Table: TypeAlias = pd.DataFrame | pa.Table
Slot = tuple[str, bool]  # a feature, and whether it is the gap that is read

MOST_LEVELS = 250
FEWEST_ROWS_FOR_A_LEVEL = 5
FEWEST_ROWS_FOR_THREADS = 30_000


class Input(BaseModel, frozen=True):
    """An input of the network: a ramp from `start` to `stop`, or a flag for a level when they are equal."""

    feature: str
    gap: bool = False  # reads whether the value is missing, not the value
    start: float
    stop: float
    mean: float
    scale: float
    detail: bool = False  # a step; there are so many that each needs more evidence

    @property
    def is_flag(self) -> bool:
        return self.start == self.stop


def slots_of(inputs: Iterable[Input]) -> list[Slot]:
    return list(dict.fromkeys((each.feature, each.gap) for each in inputs))


def inputs_for(feature: Numeric | Categorical, rows: int, steps: int) -> list[Input]:
    """A trend and up to `steps` steps for a number, or a flag for each common level."""
    if isinstance(feature, Categorical):
        shares = [*feature.shares.values()][:MOST_LEVELS]
        return [
            _flag(feature.name, code, share)
            for code, share in [*enumerate(shares), (MOST_LEVELS, feature.missing)]
            if share * rows >= FEWEST_ROWS_FOR_A_LEVEL and share < 1
        ]
    gaps = [_flag(feature.name, 1, feature.missing, gap=True)] if 0 < feature.missing < 1 else []
    quantiles = _unskewing(feature)(np.array(feature.quantiles))
    inner = quantiles[1:-1] if quantiles[1] < quantiles[-2] else quantiles
    if inner[0] == inner[-1]:
        return gaps
    knots = np.unique(inner[np.linspace(0, len(inner) - 1, steps + 1).round().astype(int)])
    spans = [(inner[0], inner[-1]), *(pairwise(knots) if len(knots) > 2 else [])]
    inputs = []
    for position, (start, stop) in enumerate(spans):
        mean, deviation = moments_of(np.clip((quantiles - start) / (stop - start), 0, 1))
        scale = max(deviation, 0.3 if position else 0.1)
        inputs.append(
            Input(feature=feature.name, start=start, stop=stop, mean=mean, scale=scale, detail=position > 0)
        )
    return inputs + gaps


def _flag(name: str, code: int, share: float, *, gap: bool = False) -> Input:
    scale = max(np.sqrt(share * (1 - share)), 0.3)
    return Input(feature=name, gap=gap, start=code, stop=code, mean=share, scale=scale)


def _unskewing(feature: Numeric) -> Callable[[np.ndarray], np.ndarray]:
    """To the distance from the median; or to a log scale for a long upper tail, such as spend has."""
    lowest, median, upper, top = (feature.quantile(level) for level in (0.001, 0.5, 0.85, 0.99))
    if upper == median or top - median < 3 * (upper - median) or top - median < 3 * (median - lowest):
        return lambda values: values - median
    step = min(value - lowest for value in feature.quantiles[11:] if value > lowest)
    return lambda values: np.log(np.maximum(values - lowest, 0) / step + 1)


class Encoder:
    def __init__(self, features: Sequence[Numeric | Categorical], slots: Sequence[Slot]) -> None:
        self.features = {feature.name: feature for feature in features}
        self.slots = slots

    def __call__(self, table: Table) -> Tensor:
        """(slots, rows), all finite."""
        values = np.empty((len(self.slots), len(table)), np.float32)
        columns = [table[name] for name, _ in self.slots]

        def encode(position: int) -> None:
            name, gap = self.slots[position]
            feature, column = self.features[name], columns[position]
            if isinstance(feature, Categorical):
                values[position] = _codes(feature, column)
            elif gap:
                values[position] = np.isnan(as_numbers(name, column))
            else:
                values[position] = _amounts(feature, as_numbers(name, column))

        in_threads(encode, range(len(columns)), worthwhile=len(table) > FEWEST_ROWS_FOR_THREADS)
        return torch.from_numpy(values)


def _amounts(feature: Numeric, numbers: np.ndarray) -> np.ndarray:
    """Within the trained range, and the median for a gap."""
    unskew = _unskewing(feature)
    amounts = unskew(np.clip(numbers, feature.quantiles[0], feature.quantiles[-1]))
    np.putmask(amounts, np.isnan(amounts), unskew(np.array(feature.quantile(0.5))))
    return amounts


def _codes(feature: Categorical, column: Column) -> np.ndarray:
    """Each row's level by rank; -1 for a level that is rare or new, and MOST_LEVELS for a gap."""
    labels, ranks = as_labels(column), dict(zip(feature.shares, range(MOST_LEVELS), strict=False))
    codes = [*(ranks.get(label, -1) for label in labels.dictionary.to_pylist()), MOST_LEVELS]
    return np.asarray(np.array(codes, np.float32).take(labels.indices.fill_null(len(codes) - 1)))


class Basis(nn.Module):
    """Encoded values (slots, rows) to standardised inputs (inputs, rows)."""

    slot: Tensor
    start: Tensor
    slope: Tensor
    gain: Tensor
    offset: Tensor

    def __init__(self, inputs: Sequence[Input], slots: Sequence[Slot]) -> None:
        super().__init__()
        places = {slot: position for position, slot in enumerate(slots)}
        self.ramps = sum(not each.is_flag for each in inputs)
        self.register_buffer(
            "slot", torch.tensor([places[each.feature, each.gap] for each in inputs]).long(), persistent=False
        )
        for name, numbers in {
            "start": [each.start for each in inputs],
            "slope": [1 / (each.stop - each.start) for each in inputs[: self.ramps]],
            "gain": [1 / each.scale for each in inputs],
            "offset": [each.mean / each.scale for each in inputs],
        }.items():
            self.register_buffer(name, torch.tensor(numbers, dtype=torch.float32)[:, None], persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        inputs = values.contiguous().index_select(0, self.slot).sub_(self.start)
        inputs[: self.ramps].mul_(self.slope).clamp_(0, 1)
        inputs[self.ramps :].eq_(0)
        return inputs.mul_(self.gain).sub_(self.offset)


def all_inputs(features: Sequence[Numeric | Categorical], rows: int, steps: int) -> tuple[Input, ...]:
    return in_basis_order(each for feature in features for each in inputs_for(feature, rows, steps))


def in_basis_order(inputs: Iterable[Input], without: Iterable[Input] = ()) -> tuple[Input, ...]:
    """Each input once, ramps before flags."""
    unwanted = set(without)
    wanted = dict.fromkeys(each for each in inputs if each not in unwanted)
    return tuple(sorted(wanted, key=lambda each: each.is_flag))
