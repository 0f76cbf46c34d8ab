"""AdamW with a group lasso and a running average, on one flat vector so that a step is a few kernels."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
SQUARES_MOMENTUM = 0.99
AVERAGING = 0.98
ESTABLISHED = 5.0  # the z-score at which the lasso has halved
JITTER = 0.2  # the noise that momentum leaves in a step; a weaker lasso could not hold a column at zero


class GroupLasso(NamedTuple):
    """A penalty on each column of a (towers, hidden, inputs) weight.

    Adam scales gradients by their noise, so a threshold is a z-score: a column stays at zero unless the data
    pulls on it harder than chance would. The penalty fades as a column proves itself, leaving it unbiased.
    """

    weight: nn.Parameter
    thresholds: Tensor  # (towers, 1, inputs)


class Adam:
    def __init__(
        self,
        parameters: Mapping[str, nn.Parameter],
        decay: float,
        lasso: GroupLasso | None,
        *,
        rows: int,
        batch_size: int,
    ) -> None:
        self.parameters, self.lasso, self.batch_size = list(parameters.values()), lasso, batch_size
        # How far the luck of the sample pushes each step. Penalties in this unit suit any number of rows.
        self.noise = math.sqrt(batch_size / rows)
        self.resolution = max(self.noise, JITTER)
        self.weights = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self.parameters)  # they become views of the vector
        decays = [torch.full_like(part, name.endswith("weight")).ravel() for name, part in parameters.items()]
        self.decay = decay * self.noise * torch.cat(decays)
        self.gradient, self.velocity, self.squares = self.weights.new_zeros(3, len(self.weights))
        self.average = self.weights.clone()
        self.step = self.weights.new_zeros(())

    def update(self, rate: Tensor) -> None:
        # One wild row must not throw the weights, nor silence the steps after it.
        usual = (self.squares.sum() / self._filled(SQUARES_MOMENTUM)).sqrt()
        gradient = self.gradient.nan_to_num(0, 0, 0)
        gradient *= (4 * usual / gradient.norm()).nan_to_num(nan=1).clamp(1e-6, 1)
        self.step += 1
        self.velocity.lerp_(gradient, 1 - MOMENTUM)
        self.squares.lerp_(gradient.square(), 1 - SQUARES_MOMENTUM)
        size = (self.squares / self._filled(SQUARES_MOMENTUM)).sqrt_().add_(1e-8)
        direction = self.velocity / self._filled(MOMENTUM) / size
        self.weights.sub_(direction.addcmul_(self.decay, self.weights).mul_(rate))
        if self.lasso:
            self._shrink(self.lasso, rate, size)
        self.average.lerp_(self.weights, (4 / (self.step + 3)).clamp_min(1 - AVERAGING))

    def _filled(self, momentum: float) -> Tensor:
        """How much of a running average that started at zero is filled by now."""
        return 1 - torch.exp(self.step * math.log(momentum))

    def _shrink(self, lasso: GroupLasso, rate: Tensor, gradient_size: Tensor) -> None:
        weight, members = lasso.weight, len(lasso.weight) // 2
        # Judged on the running average, or a column could prove itself by jitter alone.
        evidence = (self.average.abs() * gradient_size)[int(weight.storage_offset()) :][: weight.numel()]
        z = evidence.view_as(weight).sum(1, keepdim=True) * (members * self.batch_size / self.resolution)
        pull = rate * self.resolution * lasso.thresholds / (1 + z / ESTABLISHED)
        weight.mul_((1 - pull * (weight.square().mean(1, keepdim=True) + 1e-24).rsqrt()).clamp_min(0))
