"""After training: corrects each arm's mean, and tests whether the effect differs between users."""

import math

import torch
from torch import Tensor

from disco.data.weights import lineups
from disco.model.nn.predictor import Predictor
from disco.model.training import collectives
from disco.model.training.examples import CHUNK, Examples, Exposures
from disco.model.training.hyperparameters import HYPER

CALIBRATION_ROWS = 200_000


@torch.no_grad()
def calibrate(predictor: Predictor, examples: Examples, held_out: Tensor) -> bool:
    """Sets the predictor's calibration, and returns whether held-out rows confirm that the effect varies."""
    rows = examples.rows[examples.now.compared]
    most = CALIBRATION_ROWS // collectives.count()
    sample, unseen = rows[:most], rows[held_out.any(0)[rows]][:most]
    by_arm, own = _predict(predictor, examples, sample)
    # Every row counts here: a sample of a heavy tail may miss what the experiment as a whole shows.
    fitted = torch.cat(
        [own.mean(0), *(_fitted(predictor, examples, part) for part in rows[most:].split(CHUNK) if len(part))]
    )
    predictor.shifts.copy_(_shifts(predictor, examples.now.take(rows), fitted)[:, None])
    means = predictor.calibrated(by_arm.mean(1))
    predictor.population_means.copy_(_average(means))
    predictor.average_effects.copy_(predictor.population_means - predictor.population_means.mean())

    by_arm, own = (by_arm, own) if len(unseen) == len(rows) else _predict(predictor, examples, unseen)
    member = held_out[:, unseen].float().argmax(0)
    slope, error = _slope(
        predictor, examples.now.take(unseen), examples.fold_key[unseen], by_arm, own, member
    )
    varies = bool(slope > HYPER.varies_z * error)
    # The networks saw more rows than this test did, so only a slope far from 1 rescales them.
    predictor.slope.copy_((1 + _garrotte(slope - 1, 2.5 * error)).clamp(0, 1.5) * varies)
    return varies


@torch.no_grad()
def centre_embeddings(predictor: Predictor, examples: Examples) -> None:
    """Sets the units in which the population's embeddings have mean 0 and variance 1."""
    embedding = predictor.embedding(examples.values[:CHUNK].T)
    abduction = predictor.abduction
    abduction.embedding_mean.copy_(_average(embedding))
    abduction.embedding_deviation.copy_((_average((embedding - abduction.embedding_mean) ** 2) + 1e-4).sqrt())
    abduction.absent_x.copy_(abduction.embedding_mean)


def _predict(predictor: Predictor, examples: Examples, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each member's means under every arm (arms, members, rows), and under the treatment given."""
    by_arm, own = [], []
    for part in rows.split(CHUNK):
        embedding = predictor.embedding(examples.values[part].T)
        by_arm.append(predictor.by_arm(embedding).mean)
        own.append(predictor.by_member(embedding, examples.now.code[part].T).mean)
    return torch.cat(by_arm, dim=-1), torch.cat(own, dim=-1)


def _average(values: Tensor) -> Tensor:
    """Over the last axis and all workers."""
    sums = collectives.all_sum(values.double().sum(-1, keepdim=True))
    return (sums / collectives.count_rows(values.new_empty(values.shape[-1]))).float()


def _fitted(predictor: Predictor, examples: Examples, rows: Tensor) -> Tensor:
    embedding = predictor.embedding(examples.values[rows].T)
    return predictor.by_member(embedding, examples.now.code[rows].T).mean.mean(0)


def _sum_by_cell(predictor: Predictor, now: Exposures, *values: Tensor) -> Tensor:
    """(values, lineups, arms), over all workers."""
    shape = lineups(predictor.coder.treatment).shape
    sums = torch.zeros(len(values), math.prod(shape), dtype=torch.float64, device=predictor.device)
    sums.index_add_(1, now.lineup * shape[1] + now.arm, torch.stack(values).double())
    return collectives.all_sum(sums).view(len(values), *shape)


def _residuals(predictor: Predictor, now: Exposures, fitted: Tensor) -> Tensor:
    """The outcomes less `fitted`, and less each lineup's fixed effect in a regression on lineup and arm."""
    residual = now.outcome - fitted
    if predictor.lineup_offsets is None:
        return residual
    weight, total = _sum_by_cell(predictor, now, now.weight, now.weight * residual).cpu()
    size = weight.sum(1)
    shares = weight / size.clamp_min(1e-12)[:, None]
    gram = weight.sum(0).diag() - weight.T @ shares
    of_arm = torch.linalg.pinv(gram, atol=1e-9 * float(size.sum())) @ (total.sum(0) - total.sum(1) @ shares)
    of_lineup = (total.sum(1) - weight @ of_arm) / size.clamp_min(1e-12)
    centred: Tensor = of_lineup - size @ of_lineup / size.sum()
    return residual - centred.to(residual)[now.lineup]


def _shifts(predictor: Predictor, now: Exposures, fitted: Tensor) -> Tensor:
    """One Newton step towards a zero mean residual in each arm, shrunk by its standard error."""
    residual = now.weight * _residuals(predictor, now, fitted)
    total, variance, derivative = _sum_by_cell(
        predictor, now, residual, residual**2, now.weight * predictor.family.link_derivative(fitted)
    ).sum(1)
    return torch.nan_to_num(_garrotte(total, variance.sqrt()) / derivative, 0, 0, 0)


def _garrotte(estimate: Tensor, noise: Tensor) -> Tensor:
    """The non-negative garrotte: zero within the noise, and estimate - noise^2 / estimate outside it."""
    return torch.where(estimate.abs() > noise, estimate - noise**2 / estimate, 0)


def _slope(
    predictor: Predictor, now: Exposures, fold_key: Tensor, by_arm: Tensor, own: Tensor, member: Tensor
) -> tuple[Tensor, Tensor]:
    """The best-linear-predictor test: the slope of true on predicted effects, and its clustered error.

    Held-out residuals are regressed on the prediction less its user and arm means.
    """
    rows = torch.arange(len(member), device=member.device)
    effects = by_arm - _average(by_arm)
    counts = _sum_by_cell(predictor, now, now.weight)[0].float()
    effects = effects[:, member, rows]
    centre = (effects * (counts / counts.sum(1, keepdim=True))[now.lineup].T).sum(0)
    interaction = (effects[now.arm, rows] - centre).double()
    residual = _residuals(predictor, now, own[member, rows])
    # Rows count for less where outcomes are noisier, alike in all arms so that the test stays fair.
    weight = now.weight / predictor.family.link_derivative(by_arm.mean(0)[member, rows]).clamp_min(1e-6)

    information, excess = collectives.all_sum(
        torch.stack([weight * interaction**2, weight * interaction * residual]).sum(1)
    )
    excess_slope = (excess / information).nan_to_num(nan=-1)
    user = fold_key.unique_consecutive(return_inverse=True)[1]
    scores = torch.zeros_like(interaction).index_add_(
        0, user, weight * interaction * (residual - excess_slope * interaction)
    )
    error = collectives.all_sum(scores.square().sum()).sqrt() / information
    return (1 + excess_slope).float(), error.nan_to_num(nan=1).float()
