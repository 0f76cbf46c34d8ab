"""A side outcome, which is the cost or a guardrail: a generalised linear model on the wide path's terms.

    E[side | x, arm] = (fixed[arm] + per_outcome[arm] * E[outcome | x, arm]) * unlink(wide(x)[arm])

A coupon that is paid on use follows the outcome. This form lends it all that the model knows of the outcome,
a user's history included, and leaves only the cost of one use to be learned.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from disco.model.inputs import Slot
from disco.model.nn.wide import WidePath
from disco.model.spec import Link, SideSpec

MAX_LOG = 6  # in the data's usual amounts: a bound for features unlike any in training


class SideOutcome(nn.Module):
    fixed: Tensor  # (arms, 1)
    per_outcome: Tensor

    def __init__(self, spec: SideSpec, slots: Sequence[Slot], arms: int) -> None:
        super().__init__()
        self.link, self.wide = spec.link, WidePath(spec.wide, slots, arms)
        self.register_buffer("fixed", torch.ones(arms, 1))
        self.register_buffer("per_outcome", torch.zeros(arms, 1))

    def forward(self, values: Tensor) -> Tensor:
        """The intercept and the slope on the expected outcome: (2, arms, rows)."""
        return torch.stack([self.fixed, self.per_outcome]) * unlink(self.link, self.wide(values))


def unlink(link: Link, linked: Tensor) -> Tensor:
    if link == "identity":
        return linked
    return linked.sigmoid() if link == "logit" else linked.clamp_max(MAX_LOG).exp()


def link_derivative(link: Link, mean: Tensor) -> Tensor:
    if link == "identity":
        return torch.ones_like(mean)
    return mean * (1 - mean) if link == "logit" else mean
