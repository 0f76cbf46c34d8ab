"""AbductionNet and ActionNet (Fig. 1).

A user's representation z has two parts. The *portrait* is what the features show, so x pins it down. The
*trait* is what they do not show: it is standard normal until an outcome says more.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from disco.model.nn.layers import MLP, Dense, GatedInjectBlock, NormalVectorLayer, TYGatedInjectBlock, project

HIDDEN = 24
PORTRAIT = 12
TRAITS = 2
CONTEXT = 16
SIGNS = 5  # the numbers that describe an outcome to AbductionNet


class Trait(NamedTuple):
    mean: Tensor  # (TRAITS, rows)
    variance: Tensor


class Parameters(NamedTuple):
    """Each member's standardised description of Y(t) given x: (members, rows)."""

    location: Tensor
    log_spread: Tensor
    logit: Tensor


class Portraitist(nn.Module):
    """x to the portrait (2 * members, PORTRAIT, rows).

    Each member has one tower for who the user is and one for how they respond. The towers choose their
    inputs apart, so a feature can shape the baseline without being let into the effect.
    """

    def __init__(self, members: int, inputs: int) -> None:
        super().__init__()
        self.selector = nn.Parameter(0.05 * torch.randn(2 * members, HIDDEN, inputs) / max(inputs, 1) ** 0.5)
        self.bias = nn.Parameter(0.5 * torch.randn(2 * members, HIDDEN, 1))
        self.mlp = Dense(2 * members, HIDDEN, HIDDEN)
        self.head = Dense(2 * members, HIDDEN, PORTRAIT)
        self.first, self.second = nn.SiLU(), nn.SiLU()  # modules, so that `compression` can watch them

    def forward(self, inputs: Tensor) -> Tensor:
        return self.portray(self.select(inputs))

    def select(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, self.selector, inputs.expand(len(self.bias), -1, -1))

    def portray(self, hidden: Tensor) -> Tensor:
        portrait: Tensor = self.head(hidden + self.second(self.mlp(self.first(hidden))))
        return portrait


class TraitReader(nn.Module):
    """What t and y say about the trait, beyond what a normal prior and a normal outcome would imply."""

    def __init__(self, portrait_width: int, t_width: int) -> None:
        super().__init__()
        self.context = Dense(1, portrait_width, CONTEXT, gain=0.5)
        self.absent_t = nn.Parameter(torch.zeros(t_width, 1))
        self.absent_y = nn.Parameter(torch.zeros(SIGNS, 1))
        self.blocks = nn.ModuleList(TYGatedInjectBlock(CONTEXT, t_width, SIGNS) for _ in range(2))
        self.mlp = MLP(1, CONTEXT)
        self.head = NormalVectorLayer(1, CONTEXT, TRAITS, gain=0)

    def forward(self, context: Tensor, t: Tensor, has_t: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Shifts of the trait's mean and log deviation. Both are zero where y is `absent_y`."""
        t = torch.where(has_t, t, self.absent_t)
        seen, unseen = self._read(context, t, y), self._read(context, t, self.absent_y)
        return (seen[0] - unseen[0])[0], (seen[1] - unseen[1])[0]

    def _read(self, hidden: Tensor, t: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        for block in self.blocks:
            hidden = block(hidden, t, y)
        return self.head.forward(self.mlp(hidden))


class AbductionNet(nn.Module):
    """Evidence to the distribution of z."""

    portrait_mean: Tensor
    portrait_deviation: Tensor

    def __init__(self, members: int, inputs: int, t_width: int) -> None:
        super().__init__()
        self.portraitist = Portraitist(members, inputs)
        self.absent_x = nn.Parameter(torch.zeros(2 * members, PORTRAIT, 1))
        self.reader = TraitReader(2 * members * PORTRAIT, t_width)
        self.register_buffer("portrait_mean", torch.zeros_like(self.absent_x))
        self.register_buffer("portrait_deviation", torch.ones_like(self.absent_x))

    def standardise(self, portrait: Tensor, has_x: Tensor) -> Tensor:
        """The portrait in units of the population, where no evidence is zero."""
        return (portrait - self.portrait_mean) / self.portrait_deviation * has_x


class Mechanism(nn.Module):
    """The portrait and t to the outcome's distribution. t enters at three depths."""

    def __init__(self, members: int, t_width: int) -> None:
        super().__init__()
        self.early = GatedInjectBlock(members, PORTRAIT, t_width)
        self.mlp = MLP(members, PORTRAIT)
        self.late = GatedInjectBlock(members, PORTRAIT, t_width)
        self.head = NormalVectorLayer(members, PORTRAIT, 2, gain=0.3)
        self.direct = nn.Parameter(torch.zeros(members, 4, t_width))

    def forward(self, portrait: Tensor, t: Tensor) -> Parameters:
        baseline, response = portrait.chunk(2)
        mean, log_deviation = self.head(self.late(self.mlp(self.early(baseline, t, response)), t))
        direct = project(self.direct, t)
        return Parameters(
            mean[:, 0] + direct[:, 0], log_deviation[:, 0] + direct[:, 1], mean[:, 1] + direct[:, 2]
        )


class Loadings(nn.Module):
    """How strongly each trait drives Y(t). Their squares sum to the trait's share, which starts at half."""

    def __init__(self, portrait_width: int, t_width: int) -> None:
        super().__init__()
        self.context = Dense(1, portrait_width, CONTEXT, gain=0.5)
        self.inject = GatedInjectBlock(1, CONTEXT, t_width + 1)
        self.head = Dense(1, CONTEXT, TRAITS, gain=0)
        self.head.bias.data[0, 0] = 1

    def forward(self, context: Tensor, has_x: Tensor, t: Tensor) -> Tensor:
        signal = torch.cat([t.expand(-1, len(has_x)), (~has_x)[None]])
        raw: Tensor = self.head(silu(self.inject(context, signal, context.new_ones(()))))[0]
        return raw * (1 + raw.square().sum(0)).rsqrt()


class ActionNet(nn.Module):
    """z and t to the distribution of the user's outcome."""

    def __init__(self, members: int, t_width: int) -> None:
        super().__init__()
        self.mechanism = Mechanism(members, t_width)
        self.loadings = Loadings(2 * members * PORTRAIT, t_width)


class LineupOffsets(nn.Module):
    """A fixed effect for each set of arms that ran together, so that a change over time is not an effect.

    They average to zero over the compared rows, and scoring leaves them out.
    """

    shares: Tensor

    def __init__(self, members: int, shares: Tensor) -> None:
        super().__init__()
        self.offsets = nn.Parameter(torch.zeros(len(Parameters._fields), members, len(shares)))
        self.register_buffer("shares", shares, persistent=False)

    def forward(self, lineup: Tensor) -> Tensor:
        centred = self.offsets - (self.offsets * self.shares).sum(-1, keepdim=True)
        return centred.index_select(-1, lineup)
