"""Finds out whether the likelihood has left the means wrong, as it can when the outcome has another shape."""

import math
from collections.abc import Sequence

import torch

from disco.model import ranks
from disco.model.encoding import Basis, Input
from disco.model.examples import CHUNK, Examples
from disco.model.predictor import Predictor

TEST_ROWS = 200_000
MARGIN = 1.0  # above the largest z-score that chance gives


@torch.no_grad()
def misfit_inputs(predictor: Predictor, examples: Examples, candidates: Sequence[Input]) -> list[Input]:
    """The candidates along which some arm's residuals have a measurable slope: a score test for each."""
    basis = Basis(candidates, examples.slots).to(predictor.device)
    arms = torch.arange(len(predictor.shifts), device=predictor.device)[:, None]
    pull, noise = torch.zeros(2, len(arms), len(candidates), device=predictor.device)
    for rows in examples.rows[: TEST_ROWS // ranks.count()].split(CHUNK):
        now, values = examples.now.take(rows), examples.values[rows].T
        forecast = predictor.family.forecast(now.parameters(predictor, predictor.portrait(values)))
        residual = (now.outcome - forecast.mean.mean(0)) / predictor.family.noise(forecast).mean(0)
        by_arm, inputs = (now.arm == arms) * (residual * now.weight * now.compared), basis(values)
        pull.addmm_(by_arm, inputs.T)
        noise.addmm_(by_arm.square(), inputs.square_().T)
    z = (ranks.total(pull).abs() / ranks.total(noise).sqrt()).nan_to_num(0, 0).amax(0)
    chance = math.sqrt(2 * math.log(max(pull.numel(), 1)))
    return [each for each, off in zip(candidates, (z > chance + MARGIN).tolist(), strict=True) if off]
