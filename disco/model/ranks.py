"""The little that training needs to know about other workers. Alone, a process is its own group."""

import torch
from torch import Tensor, distributed


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def total(tensor: Tensor) -> Tensor:
    """Sums over all workers, in place."""
    if count() > 1:
        distributed.all_reduce(tensor)
    return tensor


def total_rows(rows: Tensor) -> int:
    return int(total(torch.tensor(len(rows), device=rows.device)))
