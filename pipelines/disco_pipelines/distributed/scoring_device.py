"""Whether a scoring job runs on CPUs or on GPUs."""

import time
from pathlib import Path

import ray
import torch

from disco.config.runtime import Device
from disco.errors import ConfigError
from disco_pipelines.distributed import batches, gpus

# Estimates: the GPU actors' start-up, and the rate at which columns reach one.
GPU_START_SECONDS = 8
GPU_ROWS_PER_SECOND = 3e6


def gpus_for(function: batches.BatchFunction, source: Path, device: Device) -> int:
    """How many GPUs should run `function` over `source`: all of Ray's, or none."""
    counted = gpus.counted()
    if device == "gpu":
        if why_not := _why_no_gpu():
            raise ConfigError(f"[score] asks for a GPU, and {why_not}.")
        return counted
    if device == "auto" and counted and (rows := batches.count_rows(source)):
        rate, cpus = rows_per_core_second(function, source), max(ray.cluster_resources().get("CPU", 0), 1)
        return counted if gpus_are_faster(rows, rate, cpus, counted) and not _why_no_gpu() else 0
    return 0


def _why_no_gpu() -> str | None:
    if not gpus.counted():
        return "Ray has none"
    if not gpus.any_free():
        return "other jobs hold all of Ray's"
    return (fault := gpus.fault()) and f"CUDA cannot use Ray's: {fault}"


def gpus_are_faster(rows: int, core_rate: float, cpus: float, gpus: int) -> bool:
    """Reading and writing cost the same either way, so only the model's own time is compared."""
    return GPU_START_SECONDS + rows / (gpus * GPU_ROWS_PER_SECOND) < rows / (cpus * core_rate)


def rows_per_core_second(function: batches.BatchFunction, source: Path) -> float:
    sample = next(batch for file in batches.parquet_files(source) for batch in batches.read_file(file, None))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        function(sample.slice(0, 100))  # the first call loads the model
        started = time.perf_counter()
        function(sample)
        return len(sample) / (time.perf_counter() - started)
    finally:
        torch.set_num_threads(threads)
