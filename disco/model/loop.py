"""The training loop: every phase of every fit, on one CPU or many GPUs, runs through `minimise`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from disco.model import ranks
from disco.model.graphs import replayable
from disco.model.journal import Journal

ROUNDS = 16
PATIENCE = 5  # rounds
MOMENTUM = 0.9
SQUARES_MOMENTUM = 0.99
AVERAGING = 0.98
VALIDATION_ROWS = 32_768


@dataclass(frozen=True)
class Phase:
    name: str
    parameters: Mapping[str, nn.Parameter]  # those named `weight` decay
    loss: Callable[[Tensor], Tensor]  # row numbers to the loss of each member on each row
    rows: Tensor  # the row numbers to learn from, in a random order of users
    held_out: Tensor  # (members, all rows): where a member validates and does not train
    weight: Tensor  # (all rows,)
    steps: int
    batch_size: int  # over all workers
    learning_rate: float
    decay: float  # in units of a step's noise
    shrink: Callable[[Tensor], None] | None = None  # a proximal step, given the size of a step's noise


class _Adam:
    """AdamW on one flat vector, with a running average of the weights. A step is a dozen kernels."""

    def __init__(self, phase: Phase) -> None:
        self.parameters = list(phase.parameters.values())
        self.weights = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self.parameters)  # they become views of the vector
        self.decay = phase.decay * torch.cat(
            [
                torch.full_like(part, name.endswith("weight")).ravel()
                for name, part in phase.parameters.items()
            ]
        )
        self.gradient, self.velocity, self.squares = torch.zeros(
            3, len(self.weights), device=self.weights.device
        )
        self.average = self.weights.clone()
        self.step = self.weights.new_zeros(())

    def update(self, rate: Tensor, noise: float) -> None:
        # One wild row must not throw the weights, nor silence the steps after it.
        usual = (self.squares.sum() / (1 - SQUARES_MOMENTUM**self.step)).sqrt().nan_to_num(nan=math.inf)
        gradient = self.gradient.nan_to_num(0, 0, 0)
        gradient *= (4 * usual / gradient.norm()).nan_to_num(nan=1).clamp(1e-6, 1)
        self.step += 1
        self.velocity.lerp_(gradient, 1 - MOMENTUM)
        self.squares.lerp_(gradient.square(), 1 - SQUARES_MOMENTUM)
        size = (self.squares / (1 - SQUARES_MOMENTUM**self.step)).sqrt_().add_(1e-8)
        direction = self.velocity / (1 - MOMENTUM**self.step) / size
        self.weights.sub_(direction.addcmul_(self.decay, self.weights, value=noise).mul_(rate))


def minimise(phase: Phase, journal: Journal, seed: int) -> float:
    """Leaves the parameters where the validation loss was least, and returns that loss."""
    adam = _Adam(phase)
    device = adam.weights.device
    rows = ranks.total_rows(phase.rows)
    batch = torch.zeros(
        math.ceil(min(phase.batch_size, rows) / ranks.count()), dtype=torch.long, device=device
    )
    # An input that says nothing still pushes each step this far, by the luck of the sample.
    noise = math.sqrt(min(phase.batch_size / rows, 1))
    steps_per_round = math.ceil(phase.steps / ROUNDS)
    training_loss = adam.weights.new_zeros(())

    def find_gradient() -> None:
        weight = phase.weight[batch] * ~phase.held_out[:, batch]
        loss = (phase.loss(batch) * weight).mean() * (len(phase.rows) / rows)
        gradients = torch.autograd.grad(loss, adam.parameters, allow_unused=True, materialize_grads=True)
        torch.cat([gradient.ravel() for gradient in gradients], out=adam.gradient)
        training_loss.add_(loss.detach() / steps_per_round)

    @torch.no_grad()
    def take_step() -> None:
        warm, cool = (adam.step + 1) / 20, 2.05 - 2 * adam.step / (ROUNDS * steps_per_round)
        rate = phase.learning_rate * torch.minimum(warm, cool).clamp_max(1)
        adam.update(rate, noise)
        if phase.shrink:
            phase.shrink(rate * noise)
        adam.average.lerp_(adam.weights, (4 / (adam.step + 3)).clamp_min(1 - AVERAGING))

    validation = phase.rows[phase.held_out[:, phase.rows].any(0)][: VALIDATION_ROWS // ranks.count()]
    best, best_loss = adam.weights.clone(), _validate(phase, validation, adam).double()
    finished_rounds, best_round = torch.zeros(2, dtype=torch.long)
    journal.track(
        phase.name,
        [
            adam.weights,
            adam.velocity,
            adam.squares,
            adam.average,
            adam.step,
            best,
            best_loss,
            finished_rounds,
            best_round,
        ],
    )
    find_gradient, take_step = replayable(find_gradient, device), replayable(take_step, device)
    while finished_rounds < ROUNDS and finished_rounds < max(best_round + PATIENCE, ROUNDS // 2):
        training_loss.zero_()
        order = _shuffled(phase.rows, steps_per_round * len(batch), seed + int(finished_rounds))
        for drawn in order.view(steps_per_round, -1):
            batch.copy_(drawn)
            find_gradient()
            ranks.total(adam.gradient)
            take_step()
        finished_rounds += 1
        loss = _validate(phase, validation, adam)
        if loss < best_loss:
            best.copy_(adam.average)
            best_loss.copy_(loss)
            best_round.copy_(finished_rounds)
        trained_share = 1 - phase.held_out[:, batch].float().mean()
        journal.report(
            int(finished_rounds) / ROUNDS, float(ranks.total(training_loss) / trained_share), float(loss)
        )
    for parameter, part in zip(
        adam.parameters, best.split([each.numel() for each in adam.parameters]), strict=True
    ):
        parameter.data = part.view_as(parameter).clone()
    return float(best_loss)


def _shuffled(rows: Tensor, count: int, seed: int) -> Tensor:
    """`count` of the rows. A worker with none draws row 0, whose loss then counts for nothing."""
    if not len(rows):
        return rows.new_zeros(count)
    random = torch.Generator(rows.device).manual_seed(seed)
    passes = math.ceil(count / len(rows))
    order = torch.cat(
        [torch.randperm(len(rows), generator=random, device=rows.device) for _ in range(passes)]
    )
    return rows[order[:count]]


@torch.no_grad()
def _validate(phase: Phase, rows: Tensor, adam: _Adam) -> Tensor:
    """The held-out loss of the averaged weights."""
    current = adam.weights.clone()
    adam.weights.copy_(adam.average)
    sums = current.new_zeros(2)
    for part in rows.split(4096):
        weight = phase.weight[part] * phase.held_out[:, part]
        sums += torch.stack([(phase.loss(part) * weight).sum(), weight.sum()])
    adam.weights.copy_(current)
    loss, weight = ranks.total(sums)
    return (loss / weight).nan_to_num(nan=1e9)
