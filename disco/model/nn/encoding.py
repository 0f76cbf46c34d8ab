"""Columns to the networks' inputs, in two steps.

`ColumnEncoder` reads each column once, into one or two rows of a float32 matrix. `PiecewiseLinear` expands
those a batch at a time, on the device, so that the wide form is never stored.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from disco.data.labels import Table, as_labels, as_numbers
from disco.data.profile import Categorical, Numeric
from disco.model.inputs import MISSING, UNKNOWN, Input, Slot, Transform
from disco.model.spec import ModelSpec
from disco.model.threads import in_threads

MIN_ROWS_FOR_THREADS = 30_000


class ColumnEncoder:
    def __init__(self, spec: ModelSpec, slots: Sequence[Slot]) -> None:
        self.features = {each.name: each for each in (*spec.profile.features, *spec.profile.treatment.doses)}
        self.spec, self.slots = spec, slots
        self._codes = {
            name: {level: code for code, level in enumerate(spec.levels(feature))}
            for name, _ in slots
            if isinstance(feature := self.features[name], Categorical)
        }

    def __call__(self, table: Table) -> Tensor:
        """(slots, rows), all finite."""
        values = np.empty((len(self.slots), len(table)), np.float32)
        columns = [table[name] for name, _ in self.slots]

        def encode(position: int) -> None:
            name, gap = self.slots[position]
            feature, column = self.features[name], columns[position]
            if isinstance(feature, Categorical):
                values[position] = self.codes(name, as_labels(column))
            elif gap:
                values[position] = np.isnan(as_numbers(name, column))
            else:
                values[position] = _amounts(feature, self.spec.transforms[name], as_numbers(name, column))

        in_threads(encode, range(len(columns)), worthwhile=len(table) > MIN_ROWS_FOR_THREADS)
        return torch.from_numpy(values)

    def codes(self, name: str, labels: pa.DictionaryArray) -> np.ndarray:
        codes = [*(self._codes[name].get(label, UNKNOWN) for label in labels.dictionary.to_pylist()), MISSING]
        return np.asarray(np.array(codes, np.float32).take(labels.indices.fill_null(len(codes) - 1)))


def _amounts(feature: Numeric, transform: Transform, numbers: np.ndarray) -> np.ndarray:
    """Within the trained range, and the median for a gap."""
    amounts = transform(np.clip(numbers, feature.quantiles[0], feature.quantiles[-1]))
    amounts[np.isnan(amounts)] = transform(np.array(feature.quantile(0.5)))
    return amounts


class PiecewiseLinear(nn.Module):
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

    def forward(self, values: Tensor, out: Tensor | None = None) -> Tensor:
        inputs = torch.index_select(values.contiguous(), 0, self.slot, out=out).sub_(self.start)
        inputs[: self.ramps].mul_(self.slope).clamp_(0, 1)
        inputs[self.ramps :].eq_(0)
        return inputs.mul_(self.gain).sub_(self.offset)
