"""The variance of each user's true uplift about the model's. `calibration/uncertainty.py` sets its weights.

plain(labels) + scaled(labels) * link_derivative^2 + leverage * (uplift - usual_uplift)^2
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from disco.model.inputs import Slot
from disco.model.nn.wide import WidePath
from disco.model.spec import WideSpec


class Uncertainty(nn.Module):
    leverage: Tensor  # (offers, 1)
    usual_uplift: Tensor

    def __init__(self, spec: WideSpec, slots: Sequence[Slot], offers: int) -> None:
        super().__init__()
        self.wide = WidePath(spec, slots, 2 * offers)
        self.register_buffer("leverage", torch.zeros(offers, 1))
        self.register_buffer("usual_uplift", torch.zeros(offers, 1))

    def forward(self, values: Tensor, uplifts: Tensor, link_derivative: Tensor) -> Tensor:
        """(offers, rows)."""
        plain, scaled = self.wide(values).chunk(2)
        variance = torch.addcmul(plain, scaled, link_derivative.square())
        return variance.addcmul_(self.leverage, (uplifts - self.usual_uplift).square()).clamp_min(0)
