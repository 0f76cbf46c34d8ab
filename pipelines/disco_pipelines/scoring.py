"""Streams the prepared tables through a model into `scores` and `counterfactuals`."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import ray
import torch

from disco import columns
from disco.config.engines import Device
from disco.errors import ConfigError, DiscoError
from disco.model.api import DiscoModel
from disco.model.published import counterfactual_columns, score_columns
from disco_pipelines import batches

# Estimates: the GPU actors' start-up, and the rate at which columns reach one.
GPU_START_SECONDS = 8
GPU_ROWS_PER_SECOND = 3e6


@dataclass(frozen=True)
class Scorer:
    """Holds only the model's path, so that each worker loads it once and tasks stay small."""

    model: Path
    version: int
    as_of: date
    with_eligibility: bool = False

    def write_scores(self, population: Path, target: Path, device: Device = "auto") -> int:
        needed = [columns.USER_ID, columns.ELIGIBLE, *load_model(self.model).used_features]
        return batches.map_parquet(population, needed, self.scores, target, self._gpus(population, device))

    def write_counterfactuals(self, latest: Path, target: Path, device: Device = "auto") -> int:
        return batches.map_parquet(latest, None, self.counterfactuals, target, self._gpus(latest, device))

    def scores(self, users: pa.Table) -> pa.Table:
        scores = score_columns(self._worker_model(), users)
        if not all(np.isfinite(values).all() for values in scores.values()):
            raise DiscoError(f"Model version {self.version} gives scores that are not finite.")
        eligible = {"eligible": users[columns.ELIGIBLE]} if self.with_eligibility else {}
        return self.published(users, scores | eligible)

    def counterfactuals(self, exposures: pa.Table) -> pa.Table:
        return self.published(exposures, counterfactual_columns(self._worker_model(), exposures))

    def published(self, rows: pa.Table, values: Mapping[str, Any]) -> pa.Table:
        return pa.table(
            {
                "user_id": rows[columns.USER_ID],
                "model_version": pa.repeat(self.version, len(rows)),
                "as_of": pa.repeat(self.as_of, len(rows)),
                **values,
            }
        )

    def _worker_model(self) -> DiscoModel:
        return load_model(self.model, "cuda" if ray.get_gpu_ids() else "cpu")

    def _gpus(self, source: Path, device: Device) -> int:
        resources = ray.cluster_resources()
        gpus = int(resources.get("GPU", 0))
        if device == "gpu" and not gpus:
            raise ConfigError("[score] asks for a GPU, and Ray has none.")
        if device == "auto" and gpus:
            rows, cpus = batches.count_rows(source), max(resources.get("CPU", 0), 1)
            return gpus if gpus_are_faster(rows, self._rows_per_core_second(source), cpus, gpus) else 0
        return gpus if device == "gpu" else 0

    def _rows_per_core_second(self, source: Path) -> float:
        model = load_model(self.model)
        sample = next(
            batch for file in batches.parquet_files(source) for batch in batches.read_file(file, None)
        )
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        model.outcomes(sample.slice(0, 100))  # the first call pays for set-up
        started = time.perf_counter()
        model.outcomes(sample)
        torch.set_num_threads(threads)
        return len(sample) / (time.perf_counter() - started)


def gpus_are_faster(rows: int, rows_per_core_second: float, cpus: float, gpus: int) -> bool:
    """Reading and writing cost the same either way, so only the model's own time is compared."""
    return GPU_START_SECONDS + rows / (gpus * GPU_ROWS_PER_SECOND) < rows / (cpus * rows_per_core_second)


@lru_cache(maxsize=4)
def load_model(folder: Path, device: str = "cpu") -> DiscoModel:
    model = DiscoModel.load(folder)
    model.to(device)
    return model
