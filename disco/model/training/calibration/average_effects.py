"""Shrinks the offers' average effects towards each other, and towards zero, as far as the data allows."""

import math

import torch
from torch import Tensor

IDLE_SHARES = (0.05, 0.3, 0.8)  # of the offers
SPREADS = (0.3, 1, 3, 10)  # of the other offers' effects, in standard errors; one more spans them all
PLAUSIBLE_RANGE = 6  # standard errors; the prior density of their mean is one over this


def shrink_averages(effects: Tensor, variances: Tensor, all_idle: float) -> Tensor:
    """The posterior means of `effects` (offers,), given the variance of each arm's mean, the control first.

    Each offer is idle or has a normal effect, and `all_idle` is the prior odds that every one is idle. The
    control's error, which all effects share, and the unknowns of the prior are summed over a grid.
    """
    variances = variances.clamp_min(1e-12 * effects.square().max() + 1e-60)  # an outcome may have no noise
    error = (variances[0] + variances[1:].median()).sqrt()
    effects, control, own = effects / error, variances[0] / error**2, variances[1:] / error**2
    steps = torch.linspace(-4, 4, 81).double()
    means = torch.linspace(float(effects.min()) - 4, float(effects.max()) + 4, 33).double()
    # Axes: the idle share, the spread, the mean, the control's error, the offers.
    seen, mean = effects - steps[:, None] * control.sqrt(), means[:, None, None]
    spread = torch.tensor([*SPREADS, 30 + float(effects.abs().max())]).double()[:, None, None, None] ** 2
    share = torch.tensor(IDLE_SHARES).double()[:, None, None, None, None]
    idle = _log_density(seen, own)
    active = (1 - share).log() + _log_density(seen - mean, own + spread)
    either = torch.logaddexp(share.log() + idle, active)
    cell = float(means[1] - means[0]) / PLAUSIBLE_RANGE / len(spread) / len(IDLE_SHARES)
    log_weights = either.sum(-1) - steps**2 / 2 + math.log(cell)
    nothing = (idle.sum(-1) - steps**2 / 2).logsumexp(0) + math.log(max(all_idle, 1e-30))
    weights = (log_weights - torch.logaddexp(log_weights.logsumexp((0, 1, 2, 3)), nothing)).exp()
    given = (active - either).exp() * (mean + (seen - mean) * spread / (own + spread))
    return (weights[..., None] * given).sum((0, 1, 2, 3)) * error


def _log_density(distance: Tensor, variance: Tensor) -> Tensor:
    return -(distance**2 / variance + variance.log()) / 2
