"""Finds out whether the likelihood has left the means wrong, as it can when the outcome has another shape."""

import math
from collections.abc import Sequence

import torch

from disco.model.nn.encoding import Basis, Input
from disco.model.nn.predictor import Predictor
from disco.model.training import workers
from disco.model.training.examples import CHUNK, Examples

TEST_ROWS = 200_000
MARGIN = 1.0  # above the largest z-score that chance gives


@torch.no_grad()
def misfit_inputs(predictor: Predictor, examples: Examples, candidates: Sequence[Input]) -> list[Input]:
    """The candidates along which some arm's residuals have a measurable slope: a score test for each."""
    basis = Basis(candidates, examples.slots).to(predictor.device)
    arms = torch.arange(len(predictor.shifts), device=predictor.device)[:, None]
    pull, noise = torch.zeros(2, len(arms), len(candidates), device=predictor.device)
    for rows in examples.rows[: TEST_ROWS // workers.count()].split(CHUNK):
        now, values = examples.now.take(rows), examples.values[rows].T
        forecast = predictor.family.forecast(now.parameters(predictor, predictor.portrait(values)))
        residual = (now.outcome - forecast.mean.mean(0)) / predictor.family.noise(forecast).mean(0)
        by_arm, inputs = (now.arm == arms) * (residual * now.weight * now.compared), basis(values)
        pull.addmm_(by_arm, inputs.T)
        noise.addmm_(by_arm.square(), inputs.square_().T)
    z = (workers.total(pull).abs() / workers.total(noise).sqrt()).nan_to_num(0, 0).amax(0)
    chance = math.sqrt(2 * math.log(max(pull.numel(), 1)))
    return [each for each, off in zip(candidates, (z > chance + MARGIN).tolist(), strict=True) if off]
