"""Runs the model's training loop on Ray Train, each worker on its own users."""

import hashlib
import json
import os
import signal
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import ray.train
import torch
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from torch import distributed

from disco.config import ModelSettings, Train
from disco.data import columns
from disco.data.profile import Profile
from disco.errors import ConfigError, DiscoError
from disco.model.api import DiscoModel, Progress
from disco_pipelines.distributed import batches

ROUNDS_PER_CHECKPOINT = 5
WORKER_RESTARTS = 2
MAX_THREADS = 8  # the networks are too small to keep more busy


@dataclass(frozen=True)
class TrainingJob:
    """A fit that keeps its checkpoints in `folder`, and resumes from them when it is run again."""

    exposures: Path
    profile: Profile
    settings: ModelSettings
    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def history_file(self) -> Path:
        return self.folder / "history.jsonl"

    def history(self) -> list[dict[str, Any]]:
        """Each round so far. A round that was repeated after a crash counts once."""
        lines = self.history_file.read_text().split("\n")[:-1] if self.history_file.exists() else []
        return list({entry["round"]: entry for entry in map(json.loads, lines)}.values())

    def fraction(self) -> float:
        return max((entry["fraction"] for entry in self.history()), default=0.0)

    def run(self, train_settings: Train) -> list[str]:
        """Saves the model, and returns a digest of each worker's weights."""
        scaling, threads = _scaling(train_settings)
        trainer = TorchTrainer(
            lambda: self._work(threads),  # type: ignore[arg-type]  # Ray's hints are those of Train's old API
            torch_config=FileRendezvous(folder=str(self.folder)),
            scaling_config=scaling,
            run_config=ray.train.RunConfig(
                name="checkpoints",
                storage_path=str(self.folder),
                failure_config=ray.train.FailureConfig(max_failures=WORKER_RESTARTS),
                checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
            ),
        )
        with _interruptible():
            outcome = trainer.fit().return_value  # type: ignore[attr-defined]
        if isinstance(outcome, DiscoError):
            raise outcome
        return list(outcome)

    def _work(self, threads: int) -> list[str] | DiscoError:
        torch.set_num_threads(threads)
        checkpoint = ray.train.get_checkpoint()
        try:
            with checkpoint.as_directory() if checkpoint else nullcontext() as resume:
                model = DiscoModel(**self.settings.model_dump(), device=get_device()).fit_prepared(
                    self.profile,
                    self._own_rows(),
                    on_progress=self._report,
                    resume=Path(resume) if resume else None,
                )
        except DiscoError as refusal:
            if distributed.get_world_size() > 1:  # the others may be waiting for this worker
                raise
            return refusal  # returned, because Ray would restart the worker to no purpose
        digests = [""] * distributed.get_world_size()
        distributed.all_gather_object(digests, _weights_digest(model))
        if len(set(digests)) > 1:
            return DiscoError("The training workers ended with different weights.")
        if distributed.get_rank() == 0:
            model.save(self.model)
        return digests

    def _own_rows(self) -> Iterator[pa.Table]:
        rank, workers = distributed.get_rank(), distributed.get_world_size()

        def own(batch: pa.Table) -> pa.Table:
            mine = worker_of(batch[columns.USER_HASH].to_numpy(), workers) == rank
            return batch.filter(mine & ~batch[columns.HOLDOUT].to_numpy()).drop_columns(columns.USER_ID)

        # A fraction of a CPU, so that the readers fit beside the workers on any machine.
        rows = batches.read(self.exposures, cpus=0.5).map_batches(
            own, batch_format="pyarrow", batch_size=None, num_cpus=0.5
        )
        yield from rows.iter_batches(batch_format="pyarrow", batch_size=batches.BATCH_ROWS)

    def _report(self, progress: Progress) -> None:
        first = distributed.get_rank() == 0
        losses = {"training_loss": progress.training_loss, "validation_loss": progress.validation_loss}
        if first:
            entry = {"round": progress.round, "phase": progress.phase, "fraction": progress.fraction}
            with self.history_file.open("a") as history:
                history.write(json.dumps(entry | losses | {"time": time.time()}) + "\n")
        if progress.round % ROUNDS_PER_CHECKPOINT == 0:
            with TemporaryDirectory() as state:
                if first:
                    progress.save(Path(state))
                ray.train.report(losses, ray.train.Checkpoint.from_directory(state) if first else None)


def worker_of(user_hash: np.ndarray, workers: int) -> np.ndarray:
    """Each user's worker. The hash is mixed again, because it also decides the holdout and validation."""
    mixed = user_hash.view(np.uint64) * np.uint64(0xD1B54A32D192ED03)
    return (mixed >> np.uint64(32)) % np.uint64(workers)


def _weights_digest(model: DiscoModel) -> str:
    weights = (tensor.cpu().numpy().tobytes() for tensor in model.state_dict().values())
    return hashlib.sha256(b"".join(weights)).hexdigest()


def _scaling(settings: Train) -> tuple[ray.train.ScalingConfig, int]:
    """The workers to start, and the threads that each may use."""
    resources = ray.cluster_resources()
    gpus, cpus = int(resources.get("GPU", 0)), resources.get("CPU", 0)
    use_gpu = settings.device == "gpu" or (settings.device == "auto" and gpus > 0)
    workers = settings.workers or (max(gpus, 1) if use_gpu else 1)
    if use_gpu and workers > gpus:
        raise ConfigError(f"[train] needs a GPU for each of {workers} workers, and Ray has {gpus}.")
    largest_node = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
    limit = int(os.environ.get("OMP_NUM_THREADS") or MAX_THREADS)
    threads = max(1, int(min(limit, largest_node, cpus / workers)))
    # Workers that reserved all their cores would wait for ever for the tasks that feed them.
    reserved = min(threads, max(cpus, 1) / workers) / 2
    per_worker = {"CPU": int(reserved) or round(reserved, 2), "GPU": int(use_gpu)}
    return ray.train.ScalingConfig(
        num_workers=workers,
        use_gpu=use_gpu,
        resources_per_worker=per_worker,
        # CPU workers reserve half of the cores that they use, so packing them would overload a node.
        placement_strategy="PACK" if use_gpu else "SPREAD",
    ), threads


@dataclass
class FileRendezvous(TorchConfig):
    """Workers find each other through a file, because torch's TCP store listens on every interface."""

    folder: str = ""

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
    context = ray.train.get_context()
    rank, workers = context.get_world_rank(), context.get_world_size()
    store = distributed.FileStore(store_file, workers)  # type: ignore[attr-defined]
    distributed.init_process_group(backend, store=store, rank=rank, world_size=workers)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ray Train takes over Ctrl-C for good, and answers it by exiting as if all were well."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as stop:
        raise (stop if stop.code else KeyboardInterrupt()) from None
    finally:
        signal.signal(signal.SIGINT, handler)
