"""Chooses the inputs. Irrelevant ones are the largest source of uplift error, and slow down scoring."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from disco.model.inputs import Input
from disco.model.nn.encoding import PiecewiseLinear
from disco.model.nn.predictor import Predictor
from disco.model.training import collectives
from disco.model.training.examples import CHUNK, Examples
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
    wald = selector.new_zeros(selector.shape[1])
    for part in rows.split(CHUNK):
        inputs, gradient = _first_layer(predictor, examples, part)
        wald += (inputs * (selector.T @ gradient.flatten(0, 1))).square().sum(1)
    collectives.all_sum(wald.mul_(len(examples.fold_key) / len(rows)))
    return [
        each
        for each, amount in zip(predictor.spec.inputs, wald.tolist(), strict=True)
        if amount > HYPER.min_wald
    ]


def most_promising(
    predictor: Predictor, examples: Examples, held_out: Tensor, candidates: Sequence[Input], strength: float
) -> list[Input]:
    """The candidates with the largest score-test statistics. Training need not try the rest."""
    basis = PiecewiseLinear(candidates, examples.slots).to(predictor.device)
    towers, hidden, _ = predictor.abduction.feature_encoder.selector.shape
    score, variance = torch.zeros(2, towers * hidden, len(candidates), device=predictor.device)
    rows = examples.rows[: SEARCH_ROWS // collectives.count()]
    for part in rows.split(CHUNK):
        weight = (examples.now.weight[part] * ~held_out[:, part]).repeat(2, 1)[:, None]
        gradient = (_first_layer(predictor, examples, part)[1] * weight).flatten(0, 1)
        inputs = basis(examples.values[part].T)
        score.addmm_(gradient, inputs.T)
        variance.addmm_(gradient.square(), inputs.square_().T)
    z = (
        (collectives.all_sum(score) ** 2 / collectives.all_sum(variance))
        .nan_to_num(0, 0)
        .view(towers, hidden, -1)
        .mean(1)
        .sqrt()
    )
    excess = (z / _thresholds(predictor, candidates)).unflatten(0, (2, -1)).mean(1).amax(0)
    best = excess.topk(min(HYPER.max_new_inputs, len(candidates)))
    return [candidates[position] for position in best.indices[best.values > 0.6 * strength].tolist()]


@torch.no_grad()
def misfit_inputs(predictor: Predictor, examples: Examples, candidates: Sequence[Input]) -> list[Input]:
    """The candidates along which some arm's residuals have a slope, as when the family's shape is wrong."""
    basis = PiecewiseLinear(candidates, examples.slots).to(predictor.device)
    arms = torch.arange(len(predictor.shifts), device=predictor.device)[:, None]
    score, variance = torch.zeros(2, len(arms), len(candidates), device=predictor.device)
    for rows in examples.rows[: SEARCH_ROWS // collectives.count()].split(CHUNK):
        now, values = examples.now.take(rows), examples.values[rows].T
        forecast = predictor.family.forecast(now.parameters(predictor, predictor.embedding(values)))
        residual = (now.outcome - forecast.mean.mean(0)) / predictor.family.noise(forecast).mean(0)
        by_arm, inputs = (now.arm == arms) * (residual * now.weight * now.compared), basis(values)
        score.addmm_(by_arm, inputs.T)
        variance.addmm_(by_arm.square(), inputs.square_().T)
    z = (collectives.all_sum(score).abs() / collectives.all_sum(variance).sqrt()).nan_to_num(0, 0).amax(0)
    chance = math.sqrt(2 * math.log(max(score.numel(), 1)))
    return [
        each for each, off in zip(candidates, (z > chance + HYPER.misfit_margin).tolist(), strict=True) if off
    ]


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
