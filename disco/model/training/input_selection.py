"""Chooses the inputs. Irrelevant ones are the largest source of uplift error, and slow down scoring."""

import math
from collections.abc import Callable, Sequence
from itertools import compress

import torch
from torch import Tensor

from disco.model.inputs import Input
from disco.model.nn.encoding import PiecewiseLinear
from disco.model.nn.predictor import Predictor
from disco.model.training import collectives
from disco.model.training.chunks import CHUNK, in_chunks, sum_chunks
from disco.model.training.examples import Examples
from disco.model.training.hyperparameters import HYPER
from disco.model.training.optimiser import GroupLasso

SEARCH_ROWS = 200_000


def penalty(predictor: Predictor, strength: float) -> GroupLasso:
    """On each input's weights into each tower."""
    thresholds = strength * _thresholds(predictor, predictor.spec.inputs)[:, None]
    return GroupLasso(predictor.abduction.feature_encoder.selector, thresholds)


def significant(predictor: Predictor, examples: Examples) -> list[Input]:
    """The inputs whose Wald statistic, sum((weights . gradient)^2) over the rows, exceeds `min_wald`."""
    rows = examples.rows[: int(CHUNK * predictor.spec.profile.outcome.rarity(HYPER.common_rate))]
    selector = predictor.abduction.feature_encoder.selector.detach().flatten(0, 1)

    def squares(part: Tensor) -> Tensor:
        inputs, gradient = _first_layer(predictor, examples, part)
        return (inputs * (selector.T @ gradient.flatten(0, 1))).square().sum(1)

    wald = collectives.all_sum(sum_chunks(squares, in_chunks(rows)) * (len(examples.fold_key) / len(rows)))
    return list(compress(predictor.spec.inputs, (wald > HYPER.min_wald).tolist()))


def most_promising(
    predictor: Predictor, examples: Examples, held_out: Tensor, candidates: Sequence[Input], strength: float
) -> list[Input]:
    """The candidates with the largest score-test statistics. Training need not try the rest."""

    def gradients(rows: Tensor) -> Tensor:
        weight = (examples.now.weight[rows] * ~held_out[:, rows]).repeat(2, 1)[:, None]
        return (_first_layer(predictor, examples, rows)[1] * weight).flatten(0, 1)

    score, variance = _score_test(examples, candidates, gradients)
    towers, hidden, _ = predictor.abduction.feature_encoder.selector.shape
    z = (score**2 / variance).nan_to_num(0, 0).view(towers, hidden, -1).mean(1).sqrt()
    excess = (z / _thresholds(predictor, candidates)).unflatten(0, (2, -1)).mean(1).amax(0)
    best = excess.topk(min(HYPER.max_new_inputs, len(candidates)))
    return [candidates[position] for position in best.indices[best.values > 0.6 * strength].tolist()]


@torch.no_grad()
def misfit_inputs(predictor: Predictor, examples: Examples, candidates: Sequence[Input]) -> list[Input]:
    """The candidates along which some arm's residuals have a slope, as when the family's shape is wrong."""
    arms = torch.arange(len(predictor.shifts), device=predictor.device)[:, None]

    def residuals_by_arm(rows: Tensor) -> Tensor:
        now, embedding = examples.now.take(rows), predictor.embedding(examples.values[rows].T)
        forecast = predictor.family.forecast(now.parameters(predictor, embedding))
        outcome = now.outcome.clamp_min(predictor.family.bounds[0])  # the networks do not model refunds
        residual = (outcome - forecast.mean.mean(0)) / predictor.family.noise(forecast).mean(0)
        return (now.arm == arms) * (residual * now.weight * now.compared)

    score, variance = _score_test(examples, candidates, residuals_by_arm)
    z = (score.abs() / variance.sqrt()).nan_to_num(0, 0).amax(0)
    chance = math.sqrt(2 * math.log(max(score.numel(), 1)))
    return list(compress(candidates, (z > chance + HYPER.misfit_margin).tolist()))


def _score_test(
    examples: Examples, candidates: Sequence[Input], residuals: Callable[[Tensor], Tensor]
) -> Tensor:
    """The sum of each residual times each candidate, and its variance: (2, residuals, candidates)."""
    basis = PiecewiseLinear(candidates, examples.slots).to(examples.values.device)

    def sums(rows: Tensor) -> Tensor:
        residual, inputs = residuals(rows), basis(examples.values[rows].T)
        score = residual @ inputs.T
        return torch.stack([score, residual.square() @ inputs.square_().T])

    searched = examples.rows[: SEARCH_ROWS // collectives.count()]
    return collectives.all_sum(sum_chunks(sums, in_chunks(searched)))


def _thresholds(predictor: Predictor, inputs: Sequence[Input]) -> Tensor:
    """(towers, inputs)."""
    by_input = torch.tensor([HYPER.detail_z if each.detail else HYPER.trend_z for each in inputs])
    by_tower = torch.tensor([1, HYPER.effect_z_factor]).repeat_interleave(predictor.spec.sizes.members)
    return torch.outer(by_tower, by_input).to(predictor.device)


def _first_layer(predictor: Predictor, examples: Examples, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The inputs, and the gradient of each row's loss at the layer that they feed."""
    feature_encoder, now = predictor.abduction.feature_encoder, examples.now.take(rows)
    inputs = predictor.basis(examples.values[rows].T)
    hidden = feature_encoder.select(inputs).detach().requires_grad_()
    parameters = now.parameters(predictor, feature_encoder.embed(hidden))
    loss = predictor.family.loss(parameters, now.outcome).mean(0).sum()
    return inputs, torch.autograd.grad(loss, hidden)[0]
