"""Work on several cores. Networks this small gain little when torch splits each product between threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from threading import Barrier, main_thread

import torch


def in_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], *, worthwhile: bool
) -> list[Result]:
    """Each of as many threads as torch may use takes whole items, so their number changes no rounding."""
    _guard_forks()
    threads = torch.get_num_threads()
    # Python shuts its pools down when the main thread ends.
    if not worthwhile or threads < 2 or not main_thread().is_alive():
        return [work(item) for item in items]
    return list(_pool(threads).map(work, items))


@cache
def _guard_forks() -> None:
    """A fork copies no threads, and torch would wait for ever for those that it had."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))
        os.register_at_fork(after_in_child=_pool.cache_clear)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    everyone = Barrier(threads)

    def start(_: int) -> None:
        torch.get_num_threads()  # sets this thread up now, or torch would later undo the next line
        torch.set_num_threads(1)
        everyone.wait()

    pool = ThreadPoolExecutor(threads)
    list(pool.map(start, range(threads)))
    torch.set_num_threads(threads)  # threads that start later would inherit the 1
    return pool
