"""The collective operations that training needs. Without a process group, they act on this process alone."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, distributed


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def all_sum(tensor: Tensor) -> Tensor:
    """Sums over all workers, in place."""
    if count() > 1:
        distributed.all_reduce(tensor)
    return tensor


def on_first_worker[Result](work: Callable[[], Result]) -> Result:
    """The first worker does the work, and all get its result."""
    if count() == 1:
        return work()
    results: list[Any] = [work() if rank() == 0 else None]
    distributed.broadcast_object_list(results)
    return cast(Result, results[0])


def gather[Result](own: Result) -> list[Result]:
    """What each worker holds."""
    everyones = [own] * count()
    if count() > 1:
        distributed.all_gather_object(everyones, own)
    return everyones


def average(values: Tensor) -> Tensor:
    """Over the last axis, which stays, and over all workers."""
    sums = all_sum(values.double().sum(-1, keepdim=True))
    return (sums / max(count_rows(values.new_empty(values.shape[-1])), 1)).float()


def count_rows(rows: Tensor) -> int:
    return int(all_sum(torch.tensor(len(rows), device=rows.device)))
