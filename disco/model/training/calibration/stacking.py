"""Weighs the ensemble's differences in effect against the wide path's, by their held-out R-loss."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from disco.model.outcomes.family import Factor, Forecast
from disco.model.training import collectives
from disco.model.training.calibration.comparison import Comparison, Part
from disco.model.training.calibration.draft import Draft
from disco.model.training.hyperparameters import WIDE
from disco.model.training.regression.sample import total


class Stack(NamedTuple):
    share: float  # the ensemble's
    log_odds: float  # log(1 + the odds that any effect varies), from both


def stack(
    draft: Draft,
    comparison: Comparison,
    held_out: Tensor,
    deep: Tensor,
    parts: Sequence[Part],
    residual: Tensor,
) -> Stack:
    """`deep` is what the ensemble adds to each row, and `residual` is what the wide path's `parts` leave.

    A row's ensemble is the member that held it out. The wide path saw every row, so its fit is marked down
    by its effective number of parameters, as in Stein's unbiased risk estimate.
    """
    kept = held_out.any(0)
    kept &= kept.cumsum(0) <= WIDE.search_rows // collectives.count()
    unseen = _Unseen(draft, comparison, held_out, kept)
    weight, wide = unseen.rows.weight, unseen.rows.fitted(*parts)
    # Constants are fitted afterwards, so neither model may win or lose by them.
    varying = replace(unseen.rows, limit=None).less_constants
    difference = varying(unseen.differences(unseen.forecast.mean) - wide)
    freedom = sum(part.fit.freedom for part in parts) * total(weight) / total(comparison.weight)
    score = total(weight * residual[kept] * difference) + freedom * comparison.noise(residual)
    # The whole ensemble is less noisy than one member, and it is the one that will score.
    information = total(weight * varying(deep[kept] - wide) ** 2)
    left = residual[kept] - min(max(score / max(information, 1e-30), 0), 1) * difference
    variance = max(unseen.rows.sample.clustered_variance(weight * left * difference), 1e-30)

    # The two err in different ways, so a mixture is likelier to be best than either alone. But unless the
    # wide path or a factor of the outcome shows that effects vary, what the ensemble found is likely noise.
    factors = draft.networks.family.factors(unseen.forecast, draft.outcome[kept])
    shown = [unseen.z_score(factor) ** 2 / 2 - WIDE.selection_log_odds for factor in factors]
    log_odds, shares = sum(part.fit.log_odds for part in parts), torch.linspace(0, 1, 21).double()
    prior = shares * (1 - shares) + 0.05
    prior *= (WIDE.deep_odds + math.expm1(min(max([log_odds, *shown]), 3)) ** 2 / 10) / prior.sum()
    prior[0] += 1
    log_factors = (2 * score - shares * information) * shares * information / (2 * variance)
    log_weights = (prior / prior.sum()).log() + log_factors
    gain = max(float(log_weights.logsumexp(0)) - WIDE.selection_log_odds, 0)
    # Where the two all but agree, the factors above are ratios of rounding errors.
    gain *= information > WIDE.min_effect_size * comparison.noise(residual)
    return Stack(float(log_weights.softmax(0) @ shares), log_odds + gain)


class _Unseen:
    """Rows that some member held out, and every member's forecasts (arms, members, rows) of them."""

    def __init__(self, draft: Draft, comparison: Comparison, held_out: Tensor, kept: Tensor) -> None:
        networks, self.rows, self.weight = draft.networks, comparison.where(kept), draft.now.weight[kept]
        stacked = self.rows.sample.map(
            lambda values: torch.stack(networks.by_arm(networks.embedding(values)))
        )
        self.forecast, self.member = Forecast(*stacked), held_out[:, kept].float().argmax(0)

    def own(self, by_member: Tensor) -> Tensor:
        """(arms, rows), from the member that held each row out."""
        return by_member[:, self.member, torch.arange(len(self.member), device=self.member.device)]

    def differences(self, by_member: Tensor) -> Tensor:
        """What that member adds to each row, beyond its average effects."""
        return self.rows.contrast(self.own(by_member - collectives.average(by_member)))

    def z_score(self, factor: Factor) -> float:
        """Of the slope of the factor on those differences, or 0 if it is negative."""
        differences = self.differences(factor.expected)
        fitted = self.own(factor.expected).gather(0, self.rows.arm[None])[0]
        scores = self.weight * factor.counts * differences * (factor.observed - fitted + differences)
        return max(total(scores), 0) / math.sqrt(max(self.rows.sample.clustered_variance(scores), 1e-30))
