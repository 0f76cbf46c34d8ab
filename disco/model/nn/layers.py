"""The paper's building blocks.

Tensors are (members, width, rows): the members of an ensemble run side by side in one matrix product.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu


class Dense(nn.Module):
    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(members, outputs, inputs) * gain / max(inputs, 1) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(members, outputs, 1))

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, self.weight, hidden)


class MLP(nn.Module):
    """A residual layer, so that what is linear can stay linear."""

    def __init__(self, members: int, width: int) -> None:
        super().__init__()
        self.dense = Dense(members, width, width)
        self.activate = nn.SiLU()  # a module, so that distillation can hook it

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden.add(self.activate(self.dense(hidden)))


class GatedInjectBlock(nn.Module):
    """Adds a signal to the hidden state, through a gate that the state controls (Fig. 2a)."""

    def __init__(self, members: int, width: int, signal: int) -> None:
        super().__init__()
        self.gate = Dense(members, width, width, gain=0.3)
        self.weight = nn.Parameter(0.1 * torch.randn(members, width, signal))

    def forward(self, hidden: Tensor, signal: Tensor, opening: Tensor | None = None) -> Tensor:
        """`signal` is (signal, rows), or (signal, 1) for all rows; `opening` is added to the gate."""
        gate = self.gate(hidden) if opening is None else self.gate(hidden) + opening
        return torch.addcmul(hidden, gate, project(self.weight, signal))


class TYGatedInjectBlock(nn.Module):
    """One gate for t and one for y (Fig. 2b)."""

    def __init__(self, width: int, t_width: int, y_width: int) -> None:
        super().__init__()
        self.inject_t = GatedInjectBlock(1, width, t_width)
        self.inject_y = GatedInjectBlock(1, width, y_width)

    def forward(self, hidden: Tensor, t: Tensor, y: Tensor) -> Tensor:
        open_gate = hidden.new_ones(())
        return silu(self.inject_y(self.inject_t(hidden, t, open_gate), y, open_gate))


class NormalVectorLayer(nn.Module):
    """The mean and the log standard deviation of a normal vector."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.dense = Dense(members, inputs, 2 * outputs, gain)

    def forward(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_deviation = self.dense(hidden).chunk(2, dim=1)
        return mean, log_deviation


def project(weight: Tensor, shared: Tensor) -> Tensor:
    """(members, width, inputs) times an (inputs, rows) that all members share."""
    return torch.bmm(weight, shared.expand(len(weight), -1, -1))
