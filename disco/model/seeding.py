"""Random draws that depend on the seed alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

import torch

_GENERATOR = RLock()  # torch has one for the whole process, so fits in parallel threads take turns


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's generator on the CPU, and puts it back afterwards."""
    with _GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
