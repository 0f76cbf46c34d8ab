"""Passes over many rows, a chunk at a time."""

from collections.abc import Callable, Sequence
from itertools import batched

import torch
from torch import Tensor

from disco.model.threads import in_threads

CHUNK = 4096  # rows, so that the layers stay in the cache
CARD_CHUNK = 32_768  # a card waits for kernel launches instead
AT_ONCE = 8  # chunks of a sum, which bounds the memory of their work and their results


def in_chunks(by_row: Tensor) -> tuple[Tensor, ...]:
    """Along the last axis."""
    return torch.split(by_row, CARD_CHUNK if by_row.is_cuda else CHUNK, dim=-1)


def map_chunks(work: Callable[..., Tensor], *chunks: Sequence[Tensor]) -> Tensor:
    """`work` takes a chunk of each sequence, and its results are joined along their last axis."""
    return torch.cat(_each(work, list(zip(*chunks, strict=True))), dim=-1)


def sum_chunks(work: Callable[..., Tensor], *chunks: Sequence[Tensor]) -> Tensor:
    """The sum of its results, in float64."""
    groups = batched(zip(*chunks, strict=True), AT_ONCE, strict=False)
    return sum((part.double() for group in groups for part in _each(work, group)), torch.tensor(0.0))


def _each(work: Callable[..., Tensor], calls: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    with_gradients = torch.is_grad_enabled()  # each thread has a setting of its own

    def call(arguments: Sequence[Tensor]) -> Tensor:
        with torch.set_grad_enabled(with_gradients):
            return work(*arguments)

    return in_threads(call, calls, worthwhile=calls[0][0].device == torch.device("cpu"))
