"""The variance of each user's true uplift about the model's. `calibration/uncertainty.py` sets its weights.

plain(labels) + scaled(labels) * link_derivative^2 + leverage * (uplift - usual_uplift)^2

For a user with extreme outcomes it is at least what `Extremes` says.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from disco.model.inputs import Slot
from disco.model.nn.wide import WidePath
from disco.model.spec import Extremes, WideSpec


class Uncertainty(nn.Module):
    leverage: Tensor  # (offers, 1)
    usual_uplift: Tensor

    def __init__(self, spec: WideSpec, extremes: Extremes | None, slots: Sequence[Slot], offers: int) -> None:
        super().__init__()
        self.wide = WidePath(spec, slots, 2 * offers)
        self.register_buffer("leverage", torch.zeros(offers, 1))
        self.register_buffer("usual_uplift", torch.zeros(offers, 1))
        self.extremes = extremes

    def forward(self, values: Tensor, uplifts: Tensor, centre: Tensor, link_derivative: Tensor) -> Tensor:
        """(offers, rows). `centre` is each user's average outcome over the arms."""
        plain, scaled = self.wide(values).chunk(2)
        variance = torch.addcmul(plain, scaled, link_derivative.square())
        variance.addcmul_(self.leverage, (uplifts - self.usual_uplift).square()).clamp_min_(0)
        if self.extremes is None:
            return variance
        excess = centre - centre.clamp(self.extremes.low, self.extremes.high)
        return torch.maximum(variance, excess.new_tensor(self.extremes.errors).outer(excess).square())
