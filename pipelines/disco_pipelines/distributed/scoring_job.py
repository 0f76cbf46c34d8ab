"""Streams the prepared tables through a model into `scores` and `counterfactuals`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import ray

from disco.allocation.assignments import GROUP
from disco.config.runtime import Device
from disco.data import columns
from disco.data.lists import PUBLISHED_AS
from disco.errors import DiscoError
from disco.model.api import DiscoModel
from disco.model.published import counterfactual_columns, nightly_columns
from disco_pipelines.distributed import batches, buckets
from disco_pipelines.distributed.scoring_device import gpus_for

CARRIED = PUBLISHED_AS | {columns.GROUP: GROUP}  # from the population, if it has them


class FinishedExposures(NamedTuple):
    folder: Path  # in the same buckets as the population
    today: float


@dataclass(frozen=True)
class Scorer:
    """Holds only the model's path, so that each worker loads it once and tasks stay small."""

    model: Path
    version: int
    as_of: date
    with_eligibility: bool = False

    def write_scores(
        self,
        population: Path,
        target: Path,
        device: Device = "auto",
        finished: FinishedExposures | None = None,
    ) -> int:
        model = load_model(self.model)
        needed = [columns.USER_ID, columns.ELIGIBLE, *model.used_features]
        needed += [name for name in batches.columns_with(population, ()) if name in CARRIED]
        gpus = gpus_for(self.scores, population, device)
        if finished is None or not model.reads_history:
            return batches.map_parquet(population, needed, self.scores, target, gpus)
        logged = [name for name in self._logged(finished.folder) if name != columns.USER_ID]

        def with_pasts(file: Path) -> Iterator[pa.Table]:
            log = buckets.read_bucket(finished.folder, file, logged)
            for users in batches.read_file(file, [*needed, columns.USER_HASH]):
                own = pc.is_in(log[columns.USER_HASH], users[columns.USER_HASH].combine_chunks())
                yield self.scores(users, log.filter(own), finished.today)

        files = batches.parquet_files(population)
        return batches.map_files(files, with_pasts, target, batches.count_rows(population), gpus)

    def write_counterfactuals(self, exposures: Path, target: Path, device: Device = "auto") -> int:
        latest, needed = pc.field(columns.LATEST), self._logged(exposures)
        wanted = None if load_model(self.model).reads_history else latest

        def of_bucket(file: Path) -> Iterator[pa.Table]:
            yield self.counterfactuals(buckets.read_bucket(exposures, file, needed, wanted))

        expected = ds.dataset(exposures).count_rows(latest)
        gpus = gpus_for(self.counterfactuals, exposures, device)
        return batches.map_files(buckets.first_files(exposures), of_bucket, target, expected, gpus)

    def scores(self, users: pa.Table, exposures: pa.Table | None = None, today: float = 0) -> pa.Table:
        scores = nightly_columns(self._worker_model(), users, exposures, today)
        if not all(np.isfinite(values).all() for values in scores.values()):
            raise DiscoError(f"Model version {self.version} gives scores that are not finite.")
        eligible = {"eligible": users[columns.ELIGIBLE]} if self.with_eligibility else {}
        carried = {new: users[name] for name, new in CARRIED.items() if name in users.column_names}
        return self.published(users, scores | eligible | carried)

    def counterfactuals(self, exposures: pa.Table) -> pa.Table:
        answers = counterfactual_columns(self._worker_model(), exposures)
        return self.published(exposures.select([columns.USER_ID]).filter(exposures[columns.LATEST]), answers)

    def published(self, rows: pa.Table, values: Mapping[str, Any]) -> pa.Table:
        return pa.table(
            {
                "user_id": rows[columns.USER_ID],
                "model_version": pa.repeat(self.version, len(rows)),
                "as_of": pa.repeat(self.as_of, len(rows)),
                **values,
            }
        )

    def _logged(self, exposures: Path) -> list[str]:
        return batches.columns_with(exposures, load_model(self.model).used_features)

    def _worker_model(self) -> DiscoModel:
        return load_model(self.model, "cuda" if ray.get_gpu_ids() else "cpu")


@lru_cache(maxsize=4)
def load_model(folder: Path, device: str = "cpu") -> DiscoModel:
    return DiscoModel.load(folder).to(device)
