"""Full-batch minimisation, for a few weights whose differences a noisy gradient would blur."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn

from disco.model.threads import in_threads

ENOUGH = 0.1  # of log-likelihood; a few steps that gain less have converged


def descend(
    parts: Sequence[Callable[[], Tensor]], units: Mapping[nn.Parameter, float | Tensor], steps: int
) -> float:
    """Minimises the sum of `parts`, and returns it. `units` are the parameters' rough errors."""
    parameters = list(units)
    start = nn.utils.parameters_to_vector(parameters).detach()
    unit = torch.cat([(torch.ones_like(each) * size).ravel() for each, size in units.items()])
    losses: list[float] = []

    def move(point: np.ndarray) -> None:
        assign(parameters, start + unit * torch.from_numpy(point).float())

    def with_gradient(part: Callable[[], Tensor]) -> Tensor:
        value = part()
        slopes = torch.autograd.grad(value, parameters, allow_unused=True, materialize_grads=True)
        return torch.cat([each.ravel() for each in (value.detach(), *slopes)]).double()

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        move(point)
        sums = torch.stack(in_threads(with_gradient, parts, worthwhile=True)).sum(0)
        losses.append(min([sums[0].item(), *losses[-1:]]))
        return sums[0].item(), (sums[1:] * unit).numpy()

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
