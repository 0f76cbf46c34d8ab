"""AbductionNet (Fig. 1): from evidence about a user to the distribution of their representation z.

z has two parts. The embedding is what the features x show, so x fixes it. The trait is a latent variable for
what they do not show: it is standard normal until an outcome says more.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from disco.model.nn.layers import MLP, Dense, NormalVectorLayer, TYGatedInjectBlock
from disco.model.spec import Sizes

OUTCOME_WIDTH = 5  # the numbers that describe an outcome to AbductionNet


class Trait(NamedTuple):
    mean: Tensor  # (traits, rows)
    variance: Tensor


class FeatureEncoder(nn.Module):
    """x to the embedding (towers, width, rows).

    Each member has one tower for who the user is and one for how they respond. The towers choose their
    inputs apart, so a feature can shape the baseline without being let into the effect.
    """

    def __init__(self, sizes: Sizes, inputs: int) -> None:
        super().__init__()
        towers, hidden = 2 * sizes.members, sizes.hidden
        self.selector = nn.Parameter(0.05 * torch.randn(towers, hidden, inputs) / max(inputs, 1) ** 0.5)
        self.bias = nn.Parameter(0.5 * torch.randn(towers, hidden, 1))
        self.mlp = Dense(towers, hidden, hidden)
        self.head = Dense(towers, hidden, sizes.embedding)
        self.first, self.second = nn.SiLU(), nn.SiLU()  # modules, so that distillation can hook them

    def forward(self, inputs: Tensor) -> Tensor:
        return self.embed(self.select(inputs))

    def select(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, self.selector, inputs.expand(len(self.bias), -1, -1))

    def embed(self, hidden: Tensor) -> Tensor:
        embedding: Tensor = self.head(hidden + self.second(self.mlp(self.first(hidden))))
        return embedding


class TraitEncoder(nn.Module):
    """What t and y say about the trait, beyond what a normal prior and a normal outcome would imply."""

    def __init__(self, sizes: Sizes, t_width: int) -> None:
        super().__init__()
        self.context = Dense(1, 2 * sizes.members * sizes.embedding, sizes.context, gain=0.5)
        self.absent_t = nn.Parameter(torch.zeros(t_width, 1))
        self.absent_y = nn.Parameter(torch.zeros(OUTCOME_WIDTH, 1))
        self.blocks = nn.ModuleList(
            TYGatedInjectBlock(sizes.context, t_width, OUTCOME_WIDTH) for _ in range(2)
        )
        self.mlp = MLP(1, sizes.context)
        self.head = NormalVectorLayer(1, sizes.context, sizes.traits, gain=0)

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
    embedding_mean: Tensor
    embedding_deviation: Tensor

    def __init__(self, sizes: Sizes, inputs: int, t_width: int) -> None:
        super().__init__()
        self.feature_encoder = FeatureEncoder(sizes, inputs)
        self.absent_x = nn.Parameter(torch.zeros(2 * sizes.members, sizes.embedding, 1))
        self.trait_encoder = TraitEncoder(sizes, t_width)
        self.register_buffer("embedding_mean", torch.zeros_like(self.absent_x))
        self.register_buffer("embedding_deviation", torch.ones_like(self.absent_x))

    def standardise(self, embedding: Tensor, has_x: Tensor) -> Tensor:
        """The embedding in units of the population, where no evidence is zero."""
        return (embedding - self.embedding_mean) / self.embedding_deviation * has_x
