"""One small network that gives the ensemble's Layer 2 means for all arms. See `training.distillation`."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn.functional import silu


class DistilledNet(nn.Module):
    """(inputs, rows) to linked means (arms, rows). A layer reads a 1, the inputs and all earlier layers."""

    def __init__(self, inputs: int, widths: Sequence[int], arms: int) -> None:
        super().__init__()
        reads = accumulate(widths, initial=1 + inputs)
        self.weights = nn.ParameterList(
            torch.zeros(writes, read) for writes, read in zip([*widths, arms], reads, strict=True)
        )

    @torch.no_grad()
    def forward(self, inputs: Tensor) -> Tensor:
        *layers, last = self.weights.parameters()
        state = inputs.new_empty(last.shape[1], inputs.shape[1])
        state[0], state[1 : 1 + len(inputs)] = 1, inputs
        for weight in layers:
            writes, read = weight.shape
            silu(torch.mm(weight, state[:read], out=state[read : read + writes]), inplace=True)
        return torch.mm(last, state)
