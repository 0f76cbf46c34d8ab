"""Weighs the ensemble's differences in effect against the wide path's, by their held-out R-loss."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from disco.model.nn.predictor import Predictor
from disco.model.training import collectives
from disco.model.training.calibration.comparison import Comparison, Part
from disco.model.training.hyperparameters import WIDE
from disco.model.training.regression.sample import total


class Stack(NamedTuple):
    share: float  # the ensemble's
    log_odds: float  # log(1 + the odds that any effect varies), from both


def stack(
    networks: Predictor,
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
    unseen = held_out.any(0)
    unseen &= unseen.cumsum(0) <= WIDE.search_rows // collectives.count()
    weight, wide = comparison.weight * unseen, comparison.fitted(*parts)
    difference = _held_out_effects(networks, comparison, held_out, unseen) - wide
    freedom = sum(part.fit.freedom for part in parts) * total(weight) / total(comparison.weight)
    score = total(weight * residual * difference) + freedom * comparison.noise(residual)
    variance = max(comparison.sample.clustered_variance(weight * residual * difference), 1e-30)
    # The whole ensemble is less noisy than one member, and it is the one that will score.
    information = total(weight * (deep - wide) ** 2)

    # The two err in different ways, so a mixture is likelier to be best than either alone. But where the
    # wide path finds nothing, what the ensemble found is most likely noise.
    log_odds, shares = sum(part.fit.log_odds for part in parts), torch.linspace(0, 1, 21).double()
    prior = (shares * (1 - shares)) ** 2 + 1e-3
    prior *= (WIDE.deep_odds + math.expm1(min(log_odds, 3)) ** 2 / 10) / prior.sum()
    prior[0] += 1
    log_factors = (2 * score - shares * information) * shares * information / (2 * variance)
    log_weights = (prior / prior.sum()).log() + log_factors
    # The ensemble's inputs were chosen on all rows, which flatters it.
    gain = max(float(log_weights.logsumexp(0)) - WIDE.selection_log_odds, 0)
    return Stack(float(log_weights.softmax(0) @ shares), log_odds + gain)


def _held_out_effects(
    networks: Predictor, comparison: Comparison, held_out: Tensor, unseen: Tensor
) -> Tensor:
    """What the member that held out each `unseen` row adds to it, beyond that member's average effects."""
    member = held_out[:, unseen].float().argmax(0)
    means = comparison.sample.where(unseen).map(
        lambda values: networks.by_arm(networks.embedding(values)).mean
    )
    effects = (means - collectives.average(means))[:, member, torch.arange(len(member), device=member.device)]
    added = (comparison.surprise[:, unseen] * effects).sum(0)
    return torch.zeros_like(comparison.weight).masked_scatter(unseen, added)
