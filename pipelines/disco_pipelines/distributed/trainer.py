"""Ray Train's `TorchTrainer`, with a private rendezvous and less to start.

Ray's controller loads this module, so torch is imported only where the workers need it.
"""

import uuid
from dataclasses import dataclass
from typing import Any

import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer


class Trainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """The workers read their own rows, so they need no process that deals out datasets."""
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if type(each).__name__ != "DatasetsCallback"]


@dataclass
class FileRendezvous(BackendConfig):
    """Workers find each other through a file, because torch's TCP store listens on every interface."""

    folder: str

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        store_file = f"{backend_config.folder}/rendezvous-{uuid.uuid4().hex}"
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        worker_group.execute(_join_process_group, store_file, backend)


def _join_process_group(store_file: str, backend: str) -> None:
    from torch import distributed

    context = ray.train.get_context()
    rank, workers = context.get_world_rank(), context.get_world_size()
    store = distributed.FileStore(store_file, workers)  # type: ignore[attr-defined]
    distributed.init_process_group(backend, store=store, rank=rank, world_size=workers)
