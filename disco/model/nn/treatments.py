"""Treatments as the networks see them: a vector that is zero for the average treatment."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from disco.data.labels import Column, as_labels, as_numbers
from disco.data.profile import Numeric
from disco.data.weights import positions
from disco.errors import DataError
from disco.model.inputs import slots_of
from disco.model.nn.encoding import ColumnEncoder, PiecewiseLinear
from disco.model.spec import ModelSpec


class TreatmentCoder:
    def __init__(self, spec: ModelSpec) -> None:
        self.treatment = treatment = spec.profile.treatment
        if treatment.doses:
            inputs = spec.dose_inputs
            self._encoder = ColumnEncoder(spec, slots_of(inputs))
            self._basis = PiecewiseLinear(inputs, slots_of(inputs))
            self._weight = torch.tensor([[0.15 if each.detail else 0.4] for each in inputs])
            self.arm_codes, _, _ = self._read_doses(list(pd.DataFrame(treatment.offers).T.to_numpy()))
        else:
            self.arm_codes = torch.eye(len(treatment.arms)) - torch.tensor(treatment.shares)[:, None]

    def __call__(self, columns: Sequence[Column], *, strict: bool = True) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's code (width, rows), its arm or nearest offer, and whether its treatment is known.

        A treatment unlike any in training is refused, or counts as unknown when not `strict`.
        """
        if self.treatment.doses:
            named = zip(self.treatment.columns, columns, strict=True)
            return self._read_doses([as_numbers(name, column) for name, column in named], strict)
        labels = as_labels(columns[0])
        arm = positions(labels, self.treatment.arms)
        if strict and len(unknown := labels.filter(arm < 0).drop_null()):
            names = sorted(unknown.unique().to_pylist())
            raise DataError(
                f"The model was never trained on {', '.join(map(repr, names[:5]))}, which "
                f"{self.treatment.columns[0]!r} holds in {len(unknown):,} rows. "
                f"Its arms are {', '.join(map(repr, self.treatment.arms))}."
            )
        known, position = torch.from_numpy(arm >= 0), torch.from_numpy(arm.clip(0))
        return self.arm_codes[:, position] * known, position, known

    def _read_doses(self, doses: list[np.ndarray], strict: bool = True) -> tuple[Tensor, Tensor, Tensor]:
        parts = zip(self.treatment.columns, self.treatment.doses, doses, strict=True)
        frame = pd.DataFrame(
            {trained.name: _in_range(name, trained, values, strict) for name, trained, values in parts}
        )
        known = torch.tensor(frame.notna().all(axis=1).to_numpy())
        units = np.array([each.deviation or 1 for each in self.treatment.doses])
        given, offers = (
            torch.tensor(np.asarray(each) / units) for each in (frame.fillna(0), self.treatment.offers)
        )
        nearest = torch.cdist(given, offers).argmin(1)
        return self._basis(self._encoder(frame)) * self._weight * known, nearest, known


def _in_range(name: str, trained: Numeric, values: np.ndarray, strict: bool) -> np.ndarray:
    far = trained.far_from(values)
    if strict and far.any():
        raise DataError(
            f"A dose of {values[far][0]:g} in {name!r} is far outside the "
            f"{trained.quantile(0):g} to {trained.quantile(1):g} that the training data holds."
        )
    return np.where(far, np.nan, values)
