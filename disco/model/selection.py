"""Choosing inputs. Idle ones cost more accuracy than anything else, and cost time at every scoring."""

from collections.abc import Callable

import torch
from torch import Tensor

from disco.model import ranks
from disco.model.examples import Examples
from disco.model.predictor import Predictor

TREND_EVIDENCE = 1.5
DETAIL_EVIDENCE = 2.2
EFFECT_EVIDENCE = 1.3
ESTABLISHED = 0.03
IMPORTANCE_ROWS = 4096


def shrinker(predictor: Predictor, strength: float) -> Callable[[Tensor], None]:
    """A group lasso on each input's weights into each tower, as a proximal step.

    Adam scales gradients by their noise, so the threshold is a z-score: an input stays at zero unless the data
    pulls on it harder than chance would. The penalty fades as weights grow, to leave real signals unbiased.
    """
    selector = predictor.abduction.portraitist.selector
    by_input = [DETAIL_EVIDENCE if each.detail else TREND_EVIDENCE for each in predictor.blueprint.inputs]
    by_tower = torch.tensor([1, EFFECT_EVIDENCE]).repeat_interleave(predictor.blueprint.members)
    threshold = (strength * by_tower[:, None, None] * torch.tensor(by_input)).to(predictor.device)

    def shrink(noise: Tensor) -> None:
        size = selector.square().mean(1, keepdim=True).sqrt() + 1e-12
        selector.mul_((1 - noise * threshold / (size * (1 + size / ESTABLISHED))).clamp_min(0))

    return shrink


def importance(predictor: Predictor, examples: Examples) -> Tensor:
    """For each input, about twice the log-likelihood that all the rows would lose without it."""
    now = examples.now.take(torch.arange(len(examples.lot), device=predictor.device)[:IMPORTANCE_ROWS])
    inputs = predictor.basis(examples.values[:IMPORTANCE_ROWS].T).requires_grad_()
    parameters = predictor.action.mechanism(predictor.abduction.portraitist(inputs), now.code.T)
    loss = predictor.family.loss(parameters, now.outcome).mean(0).sum()
    (gradient,) = torch.autograd.grad(loss, inputs)
    information = (gradient * inputs.detach()).square().mean(1)
    return ranks.total(information * len(examples.lot))
