"""Distils the ensemble into one small network, by column subset selection and least squares.

The members, and the arms within each, compute much the same things. So each layer keeps the few units that
predict the others, and the layers after it are fitted again to those.
"""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from disco.model.nn.predictor import Predictor

SAMPLE_ROWS = 8192  # half to fit, and half to check
MAX_INPUTS = 500  # so that the sample visits each
MAX_UNITS = 600  # considered in a layer
SWAPPED_SHARE = 0.3  # of the values in a mixed row
RIDGE = 1e-7
MIN_VARIANCE = 1e-5  # a unit that adds less would need a weight so large that float32 shows
# Both are in units of the disagreement between members, which stands for the model's own uncertainty.
MIN_GAINS = (0.03, 0.015, 0.007)  # the error that a unit must remove; tried in turn
TOLERANCE = 0.15


class Layer(NamedTuple):
    """The ensemble's units at one depth."""

    sums: Tensor  # (units, rows), before the activation
    importance: Tensor  # (units, units): errors e in their activations cost e @ importance @ e


@torch.no_grad()
def distil(predictor: Predictor, values: Tensor) -> Predictor:
    """A copy with a distilled network, or the predictor itself if none comes within TOLERANCE.

    `values` are encoded training rows (slots, rows), in a random order.
    """
    if predictor.spec.sizes.members == 1 or not 0 < len(predictor.spec.inputs) <= MAX_INPUTS:
        return predictor
    sample = _sample(predictor, values)
    fitting, checking = sample[:, ::2], sample[:, 1::2]
    layers, means = _observe(predictor, fitting)
    linked = predictor.family.link(means.double().mean(1))
    by_member = predictor.by_arm(predictor.embedding(checking)).mean
    for min_gain in MIN_GAINS:
        distilled = predictor.with_distilled(_weights(predictor.basis(fitting), layers, linked, min_gain))
        errors = _over_disagreement(distilled.raw_outcomes(checking) - by_member.mean(1), by_member)
        if all(error.square().sum(0).mean() < TOLERANCE**2 for error in errors):
            return distilled
    return predictor


def _sample(predictor: Predictor, values: Tensor) -> Tensor:
    """Training rows, then mixtures of them, so that the result also holds for users unlike any seen."""
    count, inputs = values.shape[1], predictor.spec.inputs
    position = torch.arange(SAMPLE_ROWS)
    rows = values[:, position % count]
    swapped = (torch.rand(rows.shape) < SWAPPED_SHARE) & (position >= min(count, SAMPLE_ROWS // 2))
    rows = torch.where(swapped, values.gather(1, torch.randint(count, rows.shape)), rows)
    # The last quarter visits every input, however rare its level or its range.
    visits = position[-SAMPLE_ROWS // 4 :]
    visited = visits // 2 % len(inputs)
    start, stop = torch.tensor([(each.start, each.stop) for each in inputs])[visited].T
    rows[predictor.basis.slot[visited], visits] = torch.lerp(start, stop, torch.rand(len(visits)))
    return rows


def _over_disagreement(means: Tensor, by_member: Tensor) -> list[Tensor]:
    """The level (1, rows) and the effects (arms, rows), each over the members' disagreement about it."""

    def parts(by_arm: Tensor) -> tuple[Tensor, Tensor]:
        level = by_arm.mean(0, keepdim=True)
        return level, by_arm - level

    return [
        part / spread.var(1).sum(0).mean().sqrt().clamp_min(1e-12)
        for part, spread in zip(parts(means), parts(by_member), strict=True)
    ]


def _observe(predictor: Predictor, values: Tensor) -> tuple[list[Layer], Tensor]:
    """The ensemble's layers in order, and each member's means (arms, members, rows)."""
    calls: dict[nn.Module, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    hooks = [
        module.register_forward_hook(lambda module, given, result: calls[module].append((given[0], result)))
        for module in predictor.modules()
        if isinstance(module, nn.SiLU)
    ]
    with torch.enable_grad():
        by_member = predictor.by_arm(predictor.embedding(values)).mean
        answers = torch.cat(_over_disagreement(by_member.mean(1), by_member.detach()))
        # Hutchinson's trick: the gradient of one random mixture of the answers gives their importance.
        mixture = (answers * torch.randn_like(answers)).sum()
    for hook in hooks:
        hook.remove()

    layers = []
    for seen in calls.values():
        given, results = zip(*seen, strict=True)
        gradients = torch.autograd.grad(mixture, results, retain_graph=True)
        sums, slopes = (torch.cat(parts).flatten(0, 1) for parts in (given, gradients))
        kept = (slopes.norm(dim=1) * sums.std(1)).topk(min(MAX_UNITS, len(sums))).indices
        layers.append(
            Layer(sums[kept].double(), _mean_products(slopes[kept].double(), slopes[kept].double()))
        )
    return layers, by_member.detach()


def _weights(inputs: Tensor, layers: list[Layer], linked: Tensor, min_gain: float) -> list[Tensor]:
    state = torch.cat([inputs.new_ones(1, inputs.shape[1]), inputs]).double()
    weights = []
    for layer in layers:
        weight = _regression(layer.sums, state)
        units = silu(weight @ state)
        residuals = units - _regression(units, state) @ state
        chosen = _choose(_mean_products(residuals, residuals), layer.importance, min_gain)
        weights.append(weight[chosen])
        state = torch.cat([state, units[chosen]])
    return [*weights, _regression(linked, state)]


def _choose(covariance: Tensor, importance: Tensor, min_gain: float) -> list[int]:
    """Pivoted Cholesky: takes the unit that removes the most weighted error, down to `min_gain`."""
    weighted = importance @ covariance
    chosen: list[int] = []
    while len(chosen) < len(covariance):
        gain, unit = ((covariance * weighted).sum(0) / (covariance.diagonal() + MIN_VARIANCE)).max(0)
        if not gain > min_gain**2:
            break
        chosen.append(int(unit))
        explained = covariance[unit] / covariance[unit, unit]
        weighted = weighted.addr(weighted[:, unit], explained, alpha=-1)
        covariance = covariance.addr(covariance[:, unit], explained, alpha=-1)
    return chosen


def _regression(targets: Tensor, state: Tensor) -> Tensor:
    """The weights that best turn `state` into `targets`."""
    gram = _mean_products(state, state) + RIDGE * torch.eye(len(state), dtype=state.dtype)
    weights: Tensor = torch.linalg.solve(gram, _mean_products(state, targets))
    return weights.T


def _mean_products(first: Tensor, second: Tensor) -> Tensor:
    return first @ second.T / first.shape[1]
