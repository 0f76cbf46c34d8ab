"""The training loop: every phase of every fit, on one CPU or many GPUs, runs through `minimise`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from disco.model.training import collectives
from disco.model.training.checkpoint import Checkpointer
from disco.model.training.chunks import in_chunks
from disco.model.training.cuda_graphs import as_cuda_graph
from disco.model.training.hyperparameters import HYPER
from disco.model.training.optimiser import Adam, GroupLasso

Loss = Callable[[Tensor], Tensor]  # row numbers to the loss of each member on each row

VALIDATION_ROWS = 32_768


@dataclass(frozen=True)
class Phase:
    name: str
    parameters: Mapping[str, nn.Parameter]  # those named `weight` decay
    loss: Loss
    rows: Tensor  # the row numbers to learn from, in a random order of users
    held_out: Tensor  # (members, all rows): where a member validates and does not train
    weight: Tensor  # (all rows,)
    steps: int
    batch_size: int  # over all workers
    learning_rate: float
    decay: float  # in units of a step's noise
    lasso: GroupLasso | None = None
    averaged_steps: int = HYPER.averaged_steps

    @cached_property
    def _validation_rows(self) -> Tensor:
        return self.rows[self.held_out[:, self.rows].any(0)][: VALIDATION_ROWS // collectives.count()]

    @torch.no_grad()
    def validate(self, loss: Loss) -> Tensor:
        """The mean of `loss` over the rows that each member holds out."""
        sums = self.weight.new_zeros(2, dtype=torch.float64)
        for part in in_chunks(self._validation_rows):  # in turn, because a loss may draw random numbers
            weight = self.weight[part] * self.held_out[:, part]
            sums += torch.stack([(loss(part) * weight).sum(), weight.sum()])
        total, weight = collectives.all_sum(sums)
        return torch.nan_to_num(total / weight, nan=1e9)


def minimise(phase: Phase, checkpointer: Checkpointer, seed: int) -> None:
    """Leaves the parameters where the validation loss was least."""
    device, rows = phase.rows.device, collectives.count_rows(phase.rows)
    batch_size = min(phase.batch_size, rows)
    steps_per_round = math.ceil(phase.steps / HYPER.rounds)
    adam = Adam(
        phase.parameters,
        phase.decay,
        phase.lasso,
        rows=rows,
        batch_size=batch_size,
        averaged_steps=phase.averaged_steps,
    )
    batch = torch.zeros(math.ceil(batch_size / collectives.count()), dtype=torch.long, device=device)
    training_loss = adam.weights.new_zeros(())

    def find_gradient() -> None:
        weight = phase.weight[batch] * ~phase.held_out[:, batch]
        loss = (phase.loss(batch) * weight).mean() * (len(phase.rows) / rows)
        gradients = torch.autograd.grad(loss, adam.parameters, allow_unused=True, materialize_grads=True)
        torch.cat([gradient.ravel() for gradient in gradients], out=adam.gradient)
        training_loss.add_(loss.detach() / steps_per_round)

    @torch.no_grad()
    def take_step() -> None:
        warm, cool = (adam.step + 1) / 20, 2.05 - 2 * adam.step / (HYPER.rounds * steps_per_round)
        adam.update(phase.learning_rate * torch.minimum(warm, cool).clamp_max(1))

    best, best_loss = adam.weights.clone(), _validate(phase, adam)
    finished_rounds = torch.zeros((), dtype=torch.long)
    adam_state = adam.weights, adam.velocity, adam.squares, adam.average, adam.step
    checkpointer.track(phase.name, [*adam_state, best, best_loss, finished_rounds])
    find_gradient, take_step = as_cuda_graph(find_gradient, device), as_cuda_graph(take_step, device)
    while finished_rounds < HYPER.rounds:
        training_loss.zero_()
        order = _shuffled(phase.rows, steps_per_round * len(batch), seed + int(finished_rounds))
        for drawn in order.view(steps_per_round, -1):
            batch.copy_(drawn)
            find_gradient()
            collectives.all_sum(adam.gradient)
            take_step()
        finished_rounds += 1
        loss = _validate(phase, adam)
        if loss < best_loss:
            best.copy_(adam.average)
            best_loss.copy_(loss)
        trained_share = 1 - phase.held_out[:, batch].float().mean()
        checkpointer.report(float(collectives.all_sum(training_loss) / trained_share), float(loss))
    adam.release(best)


def _shuffled(rows: Tensor, count: int, seed: int) -> Tensor:
    """`count` of the rows. A worker with none draws row 0, whose loss then counts for nothing."""
    if not len(rows):
        return rows.new_zeros(count)
    random = torch.Generator(rows.device).manual_seed(seed)
    passes = math.ceil(count / len(rows))
    orders = [torch.randperm(len(rows), generator=random, device=rows.device) for _ in range(passes)]
    return rows[torch.cat(orders)[:count]]


@torch.no_grad()
def _validate(phase: Phase, adam: Adam) -> Tensor:
    """The held-out loss of the averaged weights."""
    current = adam.weights.clone()
    adam.weights.copy_(adam.average)
    loss = phase.validate(phase.loss)
    adam.weights.copy_(current)
    return loss
