"""Choosing inputs. Idle ones cost more accuracy than anything else, and cost time at every scoring."""

from collections.abc import Sequence

import torch
from torch import Tensor

from disco.model.nn.encoding import Basis, Input
from disco.model.nn.predictor import Predictor
from disco.model.outcomes.family import dilution
from disco.model.training import workers
from disco.model.training.examples import CHUNK, Examples
from disco.model.training.optimiser import GroupLasso

# The z-scores that an input needs at full strength.
TREND_EVIDENCE = 1.8
DETAIL_EVIDENCE = 3.0
EFFECT_EVIDENCE = 1.15  # a factor, for the tower that shapes the effect

WORTH_KEEPING = 3.0  # about twice the log-likelihood that dropping an input would lose
MOST_NEWCOMERS = 48
SEARCH_ROWS = 200_000


def penalty(predictor: Predictor, strength: float) -> GroupLasso:
    """On each input's weights into each tower."""
    thresholds = strength * _thresholds(predictor, predictor.blueprint.inputs)[:, None]
    return GroupLasso(predictor.abduction.portraitist.selector, thresholds)


def useful(predictor: Predictor, examples: Examples) -> list[Input]:
    """The inputs whose loss would cost the likelihood more than a trifle."""
    rows = examples.rows[: int(CHUNK * dilution(predictor.blueprint.profile.outcome))]
    selector = predictor.abduction.portraitist.selector.detach().flatten(0, 1)
    information = selector.new_zeros(selector.shape[1])
    for part in rows.split(CHUNK):
        inputs, gradient = _first_layer(predictor, examples, part)
        information += (inputs * (selector.T @ gradient.flatten(0, 1))).square().sum(1)
    workers.total(information.mul_(len(examples.lot) / len(rows)))
    return [
        each
        for each, amount in zip(predictor.blueprint.inputs, information.tolist(), strict=True)
        if amount > WORTH_KEEPING
    ]


def newcomers(
    predictor: Predictor, examples: Examples, held_out: Tensor, candidates: Sequence[Input], strength: float
) -> list[Input]:
    """The candidates that the data pulls on hardest. One pass finds them, so training skips the rest."""
    basis = Basis(candidates, examples.slots).to(predictor.device)
    towers, hidden, _ = predictor.abduction.portraitist.selector.shape
    pull, noise = torch.zeros(2, towers * hidden, len(candidates), device=predictor.device)
    rows = examples.rows[: SEARCH_ROWS // workers.count()]
    for part in rows.split(CHUNK):
        weight = (examples.now.weight[part] * ~held_out[:, part]).repeat(2, 1)[:, None]
        gradient = (_first_layer(predictor, examples, part)[1] * weight).flatten(0, 1)
        inputs = basis(examples.values[part].T)
        pull.addmm_(gradient, inputs.T)
        noise.addmm_(gradient.square(), inputs.square_().T)
    z = (
        (workers.total(pull) ** 2 / workers.total(noise))
        .nan_to_num(0, 0)
        .view(towers, hidden, -1)
        .mean(1)
        .sqrt()
    )
    excess = (z / _thresholds(predictor, candidates)).unflatten(0, (2, -1)).mean(1).amax(0)
    best = excess.topk(min(MOST_NEWCOMERS, len(candidates)))
    return [candidates[position] for position in best.indices[best.values > 0.6 * strength].tolist()]


def _thresholds(predictor: Predictor, inputs: Sequence[Input]) -> Tensor:
    """(towers, inputs)."""
    by_input = torch.tensor([DETAIL_EVIDENCE if each.detail else TREND_EVIDENCE for each in inputs])
    by_tower = torch.tensor([1, EFFECT_EVIDENCE]).repeat_interleave(predictor.blueprint.members)
    return torch.outer(by_tower, by_input).to(predictor.device)


def _first_layer(predictor: Predictor, examples: Examples, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The inputs, and the gradient of each row's loss at the layer that they feed."""
    portraitist, now = predictor.abduction.portraitist, examples.now.take(rows)
    inputs = predictor.basis(examples.values[rows].T)
    hidden = portraitist.select(inputs).detach().requires_grad_()
    parameters = now.parameters(predictor, portraitist.portray(hidden))
    loss = predictor.family.loss(parameters, now.outcome).mean(0).sum()
    return inputs, torch.autograd.grad(loss, hidden)[0]
