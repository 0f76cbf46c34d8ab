"""Work on several cores. Networks this small gain little when torch splits each product between threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(work: Callable[[Item], Result], items: Sequence[Item], *, worthwhile: bool) -> list[Result]:
    """Each of as many threads as torch may use takes whole items."""
    threads = torch.get_num_threads()
    if not worthwhile or min(threads, len(items)) < 2:
        return [work(item) for item in items]
    return list(_pool(threads, os.getpid()).map(work, items))


@cache
def _pool(threads: int, _process: int) -> ThreadPoolExecutor:
    """One for each process, because a fork copies no threads."""
    everyone = Barrier(threads)

    def start(_: int) -> None:
        torch.get_num_threads()  # sets this thread up now, or torch would later undo the next line
        torch.set_num_threads(1)
        everyone.wait()

    pool = ThreadPoolExecutor(threads)
    list(pool.map(start, range(threads)))
    torch.set_num_threads(threads)  # threads that start later would inherit the 1
    return pool
