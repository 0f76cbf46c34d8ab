"""After training: does the effect really differ between users, and are the averages right?"""

import torch
from torch import Tensor

from disco.model import ranks
from disco.model.examples import CHUNK, Examples, Exposures
from disco.model.predictor import Predictor

CALIBRATION_ROWS = 200_000
SIGNIFICANT = 1.645  # one-sided, at 5%


@torch.no_grad()
def calibrate(predictor: Predictor, examples: Examples, held_out: Tensor) -> bool:
    """Sets the predictor's calibration, and returns whether held-out rows confirm that the effect varies."""
    rows = examples.rows
    most = CALIBRATION_ROWS // ranks.count()
    sample, unseen = rows[:most], rows[held_out.any(0)][:most]
    by_arm, own = _predict(predictor, examples, sample)
    means, now = by_arm.mean(1), examples.now.take(sample)
    predictor.shifts.copy_(_shifts(predictor, now, own.mean(0))[:, None])
    means = predictor.calibrated(means)
    predictor.population_means.copy_(_average(means))
    predictor.average_effects.copy_(predictor.population_means - predictor.population_means.mean())

    by_arm, own = (by_arm, own) if len(unseen) == len(rows) else _predict(predictor, examples, unseen)
    member = held_out[:, unseen].float().argmax(0)
    slope, error = _slope(predictor, examples.now.take(unseen), examples.lot[unseen], by_arm, own, member)
    varies = bool(slope > SIGNIFICANT * error)
    # The networks saw more rows than this test did, so only a clear miss overrules their scale.
    predictor.slope.copy_((1 + _beyond_noise(slope - 1, 2.5 * error)).clamp(0, 1.5) * varies)
    return varies


@torch.no_grad()
def centre_portraits(predictor: Predictor, examples: Examples) -> None:
    """Sets the units in which the population's portraits have mean 0 and variance 1."""
    portrait = predictor.portrait(examples.values[:CHUNK].T)
    abduction = predictor.abduction
    abduction.portrait_mean.copy_(_average(portrait))
    abduction.portrait_deviation.copy_((_average((portrait - abduction.portrait_mean) ** 2) + 1e-4).sqrt())
    abduction.absent_x.copy_(abduction.portrait_mean)


def _predict(predictor: Predictor, examples: Examples, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each member's means under every arm (arms, members, rows), and under the treatment given."""
    by_arm, own = [], []
    for part in rows.split(CHUNK):
        portrait = predictor.portrait(examples.values[part].T)
        by_arm.append(predictor.by_arm(portrait).mean)
        own.append(predictor.by_member(portrait, examples.now.code[part].T).mean)
    return torch.cat(by_arm, dim=-1), torch.cat(own, dim=-1)


def _average(values: Tensor) -> Tensor:
    """Over the last axis and all workers."""
    sums = ranks.total(values.double().sum(-1, keepdim=True))
    return (sums / ranks.total_rows(values.new_empty(values.shape[-1]))).float()


def _sum_by_arm(predictor: Predictor, now: Exposures, *values: Tensor) -> Tensor:
    sums = torch.zeros(len(values), len(predictor.shifts), dtype=torch.float64, device=predictor.device)
    return ranks.total(sums.index_add_(1, now.arm, torch.stack(values).double()))


def _shifts(predictor: Predictor, now: Exposures, fitted: Tensor) -> Tensor:
    """A step towards zero mean residual in each arm, less the part of it that is within noise."""
    residual = now.weight * (now.outcome - fitted)
    gap, variance, lever = _sum_by_arm(
        predictor, now, residual, residual**2, now.weight * predictor.family.lever(fitted)
    )
    return torch.nan_to_num(_beyond_noise(gap, variance.sqrt()) / lever, 0, 0, 0)


def _beyond_noise(estimate: Tensor, noise: Tensor) -> Tensor:
    """Zero within the noise, and nearly the whole estimate far outside it."""
    return torch.where(estimate.abs() > noise, estimate - noise**2 / estimate, 0)


def _slope(
    predictor: Predictor, now: Exposures, lot: Tensor, by_arm: Tensor, own: Tensor, member: Tensor
) -> tuple[Tensor, Tensor]:
    """How much of the predicted differences in effect shows on rows that a member never saw, and its error.

    Residuals are regressed on the interaction of user and arm: the prediction less its user and arm means.
    """
    rows = torch.arange(len(member), device=member.device)
    effects = by_arm - _average(by_arm)
    counts = _sum_by_arm(predictor, now, now.weight)[0].float()
    effects = effects - (effects * (counts / counts.sum())[:, None, None]).sum(0)
    interaction = effects[now.arm, member, rows].double()
    residual = now.outcome - own[member, rows]
    # Rows count for less where outcomes are noisier, alike in all arms so that the test stays fair.
    weight = now.weight / predictor.family.lever(by_arm.mean(0)[member, rows]).clamp_min(1e-6)

    information, excess = ranks.total(
        torch.stack([weight * interaction**2, weight * interaction * residual]).sum(1)
    )
    miss = (excess / information).nan_to_num(nan=-1)
    user = lot.unique_consecutive(return_inverse=True)[1]
    pulls = torch.zeros_like(interaction).index_add_(
        0, user, weight * interaction * (residual - miss * interaction)
    )
    error = ranks.total(pulls.square().sum()).sqrt() / information
    return (1 + miss).float(), error.nan_to_num(nan=1).float()
