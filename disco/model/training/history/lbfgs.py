"""Full-batch minimisation, for a few weights whose differences a noisy gradient would blur."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn

ENOUGH = 0.1  # of log-likelihood; a few steps that gain less have converged


def descend(loss: Callable[[], Tensor], units: Mapping[nn.Parameter, float | Tensor], steps: int) -> float:
    """Leaves the parameters where the loss is least, and returns it. `units` are their rough errors."""
    parameters = list(units)
    start = nn.utils.parameters_to_vector(parameters).detach()
    unit = torch.cat([(torch.ones_like(each) * size).ravel() for each, size in units.items()])
    losses: list[float] = []

    def move(point: np.ndarray) -> None:
        assign(parameters, start + unit * torch.from_numpy(point).float())

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        move(point)
        value = loss()
        gradient = torch.cat([part.ravel() for part in torch.autograd.grad(value, parameters)])
        losses.append(min([value.item(), *losses[-1:]]))
        return value.item(), (gradient * unit).double().numpy()

    def stop_when_flat(_: np.ndarray) -> None:
        if len(losses) > 8 and losses[-8] - losses[-1] < ENOUGH:
            raise StopIteration

    found = minimize(
        evaluate,
        np.zeros(len(start)),
        jac=True,
        method="L-BFGS-B",
        callback=stop_when_flat,
        options={"maxfun": steps, "maxcor": 30},
    )
    move(found.x)
    return float(found.fun)


def assign(parameters: Sequence[nn.Parameter], vector: Tensor) -> None:
    """Each keeps memory of its own, which safetensors needs."""
    for parameter, part in zip(parameters, vector.split([each.numel() for each in parameters]), strict=True):
        parameter.data.copy_(part.view_as(parameter))


def squares(parts: Iterable[Tensor]) -> Tensor:
    return torch.stack([part.square().sum() for part in parts]).sum()
