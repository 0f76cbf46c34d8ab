"""The memory of a process and its children. Pages that they share count once (Linux)."""

from contextlib import suppress

import numpy as np
import psutil


def gigabytes(driver: psutil.Process) -> np.ndarray:
    """Of all the processes, and of the driver alone."""
    own = _share(driver)
    with suppress(psutil.NoSuchProcess):
        return np.array([own + sum(map(_share, driver.children(recursive=True))), own])
    return np.array([own, own])


def _share(process: psutil.Process) -> float:
    with suppress(psutil.NoSuchProcess):
        return process.memory_full_info().pss / 1e9
    return 0.0
