"""Streams the prepared tables through a model into `scores` and `counterfactuals`."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from disco.config.runtime import Device
from disco.data import columns
from disco.data.lists import PUBLISHED_AS
from disco.errors import DiscoError
from disco.model.api import DiscoModel
from disco.model.published import counterfactual_columns, score_columns
from disco_pipelines.distributed import batches
from disco_pipelines.distributed.scoring_device import gpus_for


@dataclass(frozen=True)
class Scorer:
    """Holds only the model's path, so that each worker loads it once and tasks stay small."""

    model: Path
    version: int
    as_of: date
    with_eligibility: bool = False

    def write_scores(self, population: Path, target: Path, device: Device = "auto") -> int:
        needed = [columns.USER_ID, columns.ELIGIBLE, *load_model(self.model).used_features]
        needed += [name for name in batches.columns_with(population, ()) if name in PUBLISHED_AS]
        gpus = gpus_for(self.scores, population, device)
        return batches.map_parquet(population, needed, self.scores, target, gpus)

    def write_counterfactuals(self, latest: Path, target: Path, device: Device = "auto") -> int:
        needed = batches.columns_with(latest, load_model(self.model).used_features)
        gpus = gpus_for(self.counterfactuals, latest, device)
        return batches.map_parquet(latest, needed, self.counterfactuals, target, gpus)

    def scores(self, users: pa.Table) -> pa.Table:
        scores = score_columns(self._worker_model(), users)
        if not all(np.isfinite(values).all() for values in scores.values()):
            raise DiscoError(f"Model version {self.version} gives scores that are not finite.")
        eligible = {"eligible": users[columns.ELIGIBLE]} if self.with_eligibility else {}
        days_since = {new: users[name] for name, new in PUBLISHED_AS.items() if name in users.column_names}
        return self.published(users, scores | eligible | days_since)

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


@lru_cache(maxsize=4)
def load_model(folder: Path, device: str = "cpu") -> DiscoModel:
    return DiscoModel.load(folder).to(device)
