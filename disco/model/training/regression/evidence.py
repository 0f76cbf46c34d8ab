"""Bayes factors for groups of coefficients that share a normal prior of unknown variance."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Posterior(NamedTuple):
    """For each group and each variance."""

    log_factors: Tensor  # (groups, variances), times the variance's prior
    means: Tensor  # (groups, coefficients, variances)
    spreads: Tensor  # like `means`: the posterior variances
    moments: Tensor  # (groups, variances): E[sum(information * coefficient^2)]


class Shrunk(NamedTuple):
    values: Tensor
    variances: Tensor  # of the values, a posteriori
    log_odds: float  # log(1 + the posterior odds that the values are not all zero)
    freedom: float  # the effective number of parameters


def variances(largest: float) -> Tensor:
    """A log-uniform prior on the chi-square that a group adds, from what is just visible to `largest`."""
    return 2 ** torch.arange(1, math.log2(4 * max(largest, 16)), dtype=torch.float64)


def posterior(score: Tensor, information: Tensor, variance: Tensor) -> Posterior:
    """For uncorrelated coefficients (groups, coefficients), each estimated by score / information."""
    score, information = score[..., None], information[..., None]
    spread = variance / (1 + variance * information)
    means = score * spread
    log_factors = (score * means - torch.log1p(variance * information)).sum(1) / 2 - math.log(len(variance))
    return Posterior(log_factors, means, spread, (information * (spread + means**2)).sum(1))


def shrink(score: Tensor, information: Tensor, odds: float, largest: float = 1_000) -> Shrunk:
    """Random effects: the posterior means of one group, which has these prior odds of not being all zero."""
    unit = information.sum().clamp_min(1e-30)
    largest = max(largest, float((score**2 / information.clamp_min(1e-30)).sum()))
    found = posterior(score[None], information[None], variances(largest) / unit)
    log_weights = found.log_factors[0] + math.log(odds)
    log_odds = torch.logaddexp(log_weights.logsumexp(0), torch.zeros(()))
    weights = (log_weights - log_odds).exp()
    values = found.means[0] @ weights
    spreads = (found.spreads[0] + found.means[0] ** 2) @ weights - values**2
    return Shrunk(values, spreads, float(log_odds), float(information @ spreads))


def probability(log_odds: float) -> float:
    """From log(1 + odds)."""
    return -math.expm1(-max(log_odds, 0))
