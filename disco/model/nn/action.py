"""ActionNet (Fig. 1): from a user's representation z and a treatment t to the distribution of the outcome."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from disco.model.nn.layers import MLP, Dense, GatedInjectBlock, NormalVectorLayer, project
from disco.model.outcomes.family import Parameters
from disco.model.spec import Sizes


class Mechanism(nn.Module):
    """The embedding and t to the outcome's distribution. t enters at three depths."""

    def __init__(self, sizes: Sizes, t_width: int) -> None:
        super().__init__()
        members, width = sizes.members, sizes.embedding
        self.early = GatedInjectBlock(members, width, t_width)
        self.mlp = MLP(members, width)
        self.late = GatedInjectBlock(members, width, t_width)
        self.head = NormalVectorLayer(members, width, 2, gain=0.3)
        self.direct = nn.Parameter(torch.zeros(members, 4, t_width))

    def forward(self, embedding: Tensor, t: Tensor) -> Parameters:
        baseline, response = embedding.chunk(2)
        mean, log_deviation = self.head(self.late(self.mlp(self.early(baseline, t, response)), t))
        direct = project(self.direct, t)
        return Parameters(
            mean[:, 0] + direct[:, 0], log_deviation[:, 0] + direct[:, 1], mean[:, 1] + direct[:, 2]
        )


class Loadings(nn.Module):
    """Factor loadings of Y(t)'s latent score on the traits. Their squares sum to the trait share."""

    def __init__(self, sizes: Sizes, t_width: int) -> None:
        super().__init__()
        self.context = Dense(1, 2 * sizes.members * sizes.embedding, sizes.context, gain=0.5)
        self.inject = GatedInjectBlock(1, sizes.context, t_width + 1)
        self.head = Dense(1, sizes.context, sizes.traits, gain=0)
        self.head.bias.data[0, 0] = 1  # the share starts at one half

    def forward(self, context: Tensor, has_x: Tensor, t: Tensor) -> Tensor:
        signal = torch.cat([t.expand(-1, len(has_x)), (~has_x)[None]])
        raw: Tensor = self.head(silu(self.inject(context, signal, context.new_ones(()))))[0]
        return raw * (1 + raw.square().sum(0)).rsqrt()


class ActionNet(nn.Module):
    def __init__(self, sizes: Sizes, t_width: int) -> None:
        super().__init__()
        self.mechanism = Mechanism(sizes, t_width)
        self.loadings = Loadings(sizes, t_width)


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
