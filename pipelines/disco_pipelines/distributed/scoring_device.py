"""Whether a scoring job runs on CPUs or on GPUs."""

import time
from pathlib import Path

import ray
import torch

from disco.config.runtime import Device
from disco.errors import ConfigError
from disco_pipelines.distributed import batches

# Estimates: the GPU actors' start-up, and the rate at which columns reach one.
GPU_START_SECONDS = 8
GPU_ROWS_PER_SECOND = 3e6


def gpus_for(function: batches.BatchFunction, source: Path, device: Device) -> int:
    """How many GPUs should run `function` over `source`: all of Ray's, or none."""
    resources = ray.cluster_resources()
    gpus = int(resources.get("GPU", 0))
    if device == "gpu" and not gpus:
        raise ConfigError("[score] asks for a GPU, and Ray has none.")
    if device == "auto" and gpus and (rows := batches.count_rows(source)):
        rate, cpus = rows_per_core_second(function, source), max(resources.get("CPU", 0), 1)
        return gpus if gpus_are_faster(rows, rate, cpus, gpus) else 0
    return gpus if device == "gpu" else 0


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
