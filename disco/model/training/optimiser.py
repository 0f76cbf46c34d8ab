"""AdamW with adaptive clipping, a proximal group lasso and a moving average of the weights.

torch's own AdamW, clipping and averaging take three times as long a step, and 1.4 s to import.
This works on one flat vector, so a step is a few kernels.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from disco.model.training.hyperparameters import HYPER


class GroupLasso(NamedTuple):
    """A penalty on each column of a (towers, hidden, inputs) weight.

    Adam divides gradients by their noise, so a threshold is a z-score: a column stays at zero unless its
    gradient is significant. The penalty falls as 1 / (1 + z / lasso_halving_z), like a log penalty.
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
        averaged_steps: int,
    ) -> None:
        self.parameters, self.lasso, self.batch_size = list(parameters.values()), lasso, batch_size
        # The sample's noise as a share of a batch's. Penalties in this unit suit any number of rows.
        self.noise = math.sqrt(batch_size / rows)
        self.lasso_scale = max(self.noise, HYPER.min_step_noise)
        self.weights = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self.parameters)  # they become views of the vector
        decays = [torch.full_like(part, name.endswith("weight")).ravel() for name, part in parameters.items()]
        self.decay = decay * self.noise * torch.cat(decays)
        self.gradient, self.velocity, self.squares = self.weights.new_zeros(3, len(self.weights))
        self.average, self.averaged_steps = self.weights.clone(), averaged_steps
        self.step = self.weights.new_zeros(())

    def update(self, rate: Tensor) -> None:
        # Clip the gradient at 4 times its running norm, so that an outlier cannot inflate the second moment.
        usual = (self.squares.sum() / self._bias_correction(HYPER.squares_momentum)).sqrt()
        gradient = self.gradient.nan_to_num(0, 0, 0)
        gradient *= (4 * usual / gradient.norm()).nan_to_num(nan=1).clamp(1e-6, 1)
        self.step += 1
        self.velocity.lerp_(gradient, 1 - HYPER.momentum)
        self.squares.lerp_(gradient.square(), 1 - HYPER.squares_momentum)
        size = (self.squares / self._bias_correction(HYPER.squares_momentum)).sqrt_().add_(1e-8)
        direction = self.velocity / self._bias_correction(HYPER.momentum) / size
        self.weights.sub_(direction.addcmul_(self.decay, self.weights).mul_(rate))
        if self.lasso:
            self._proximal_step(self.lasso, rate, size)
        self.average.lerp_(self.weights, (4 / (self.step + 3)).clamp_min(1 / self.averaged_steps))

    def release(self, weights: Tensor) -> None:
        """Sets the parameters to `weights`, each in memory of its own again."""
        parts = weights.split([each.numel() for each in self.parameters])
        for parameter, part in zip(self.parameters, parts, strict=True):
            parameter.data = part.view_as(parameter).clone()

    def _bias_correction(self, momentum: float) -> Tensor:
        return 1 - torch.exp(self.step * math.log(momentum))

    def _proximal_step(self, lasso: GroupLasso, rate: Tensor, gradient_size: Tensor) -> None:
        weight, members = lasso.weight, len(lasso.weight) // 2
        # From the averaged weights, because the noise in the current ones would inflate z.
        evidence = (self.average.abs() * gradient_size)[int(weight.storage_offset()) :][: weight.numel()]
        z = evidence.view_as(weight).sum(1, keepdim=True) * (members * self.batch_size / self.lasso_scale)
        penalty = rate * self.lasso_scale * lasso.thresholds / (1 + z / HYPER.lasso_halving_z)
        weight.mul_((1 - penalty * (weight.square().mean(1, keepdim=True) + 1e-24).rsqrt()).clamp_min(0))
