"""Rows on which the arms are compared, by the R-loss (Nie and Wager 2021).

The outcome's residual is regressed on the arm less its chance. An error in the baseline or in the chance
then reaches the effects only through its product with the other.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from disco.model.training.regression.fitting import Fit
from disco.model.training.regression.sample import Sample, total, totals


class Part(NamedTuple):
    """It adds loadings[arm] * fit(x) to each arm's mean."""

    loadings: Tensor
    scaled: bool  # by the link's derivative, so that it acts on the link's scale
    fit: Fit


@dataclass(frozen=True)
class Comparison:
    """Each tensor has rows on its last axis."""

    sample: Sample
    arm: Tensor
    chances: Tensor  # (arms, rows)
    weight: Tensor  # over the outcome's variance
    scale: Tensor  # the link's derivative
    limit: Tensor | None = None  # at which Huber's loss clips residuals
    unclipped: float = 1  # the share of rows within it

    @cached_property
    def surprise(self) -> Tensor:
        """Whether each arm was given, less its chance: (arms, rows)."""
        arms = torch.arange(len(self.chances), device=self.arm.device)[:, None]
        return (self.arm == arms).float() - self.chances

    @cached_property
    def information(self) -> Tensor:
        """About the arms' constant effects: (arms, arms)."""
        return totals((self.surprise * self.weight) @ self.surprise.T)

    def where(self, kept: Tensor) -> Comparison:
        arm, chances, weight, scale = (
            each[..., kept] for each in (self.arm, self.chances, self.weight, self.scale)
        )
        limit = None if self.limit is None else self.limit[kept]
        return Comparison(self.sample.where(kept), arm, chances, weight, scale, limit, self.unclipped)

    def contrast(self, by_arm: Tensor) -> Tensor:
        """What effects (arms, rows) add to each row's residual."""
        return (self.surprise * by_arm).sum(0)

    def values(self, part: Part) -> Tensor:
        return part.fit(self.sample, self.scale if part.scaled else torch.ones_like(self.scale))

    def fitted(self, *parts: Part) -> Tensor:
        """What these parts add to each row's residual."""
        added = (part.loadings @ self.surprise * self.values(part) for part in parts)
        return sum(added, torch.zeros_like(self.weight))

    def clipped(self, residual: Tensor) -> Tensor:
        return residual if self.limit is None else residual.clamp(-self.limit, self.limit) / self.unclipped

    def noise(self, residual: Tensor) -> float:
        """The residuals' variance, in units of one over the weight, as it bears on a comparison of arms.

        What a user's rows share adds to it if they keep one arm, and cancels if they get several.
        """
        weighted = self.weight * self.clipped(residual)
        scores = weighted * self.surprise
        design_effect = self.sample.clustered_variance(scores) / (total(scores.double().square()) or 1)
        return design_effect * total(weighted.double().square()) / total(self.weight)

    def constants(self, residual: Tensor) -> Tensor:
        """The effects (arms, 1) that fit the residuals best."""
        inverse = torch.linalg.pinv(self.information, atol=1e-6 * total(self.weight), hermitian=True)
        found = residual.new_zeros(len(inverse), 1)
        for _ in range(3):  # one step is exact unless residuals are clipped
            score = totals(self.surprise @ (self.weight * self.clipped(residual - self.contrast(found))))
            found += (inverse @ score).to(found)[:, None]
        return found

    def less_constants(self, residual: Tensor) -> Tensor:
        return residual - self.contrast(self.constants(residual))

    def variances(self, residual: Tensor) -> Tensor:
        """Of each arm's mean, as `constants` estimates it."""
        share = totals(self.chances @ self.weight) / total(self.weight)
        return (self.noise(residual) * (1 - share) / self.information.diagonal()).nan_to_num(1e30, 1e30)
