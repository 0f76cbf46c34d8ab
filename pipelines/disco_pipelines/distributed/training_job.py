"""Runs the model's training loop on Ray Train, each worker on its own users."""

import hashlib
import json
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import ray.train
import torch
from ray.train.torch import get_device
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.config import CheckpointConfig, FailureConfig, RunConfig
from ray.train.v2.api.exceptions import ControllerError
from torch import distributed

from disco.config import ModelSettings, Train
from disco.data import columns
from disco.data.profile import Profile
from disco.errors import DiscoError
from disco.model.api import Design, DiscoModel, Progress
from disco_pipelines.distributed import batches
from disco_pipelines.distributed.buckets import read_share
from disco_pipelines.distributed.placement import Placement, place
from disco_pipelines.distributed.trainer import FileRendezvous, Trainer

ROUNDS_PER_CHECKPOINT = 5
WORKER_RESTARTS = 2
START_ATTEMPTS = 5  # each waits a minute for the workers' cores and GPUs


@dataclass(frozen=True)
class TrainingJob:
    """A fit that keeps its checkpoints in `folder`, and resumes from them when it is run again."""

    exposures: Path
    profile: Profile
    settings: ModelSettings
    folder: Path
    design: Design | None = None

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def history_file(self) -> Path:
        return self.folder / "history.jsonl"

    def history(self) -> list[dict[str, Any]]:
        """Each round so far. Those that were undone by a crash or a new start do not count."""
        lines = self.history_file.read_text().split("\n")[:-1] if self.history_file.exists() else []
        rounds: list[dict[str, Any]] = []
        for entry in map(json.loads, lines):
            rounds = [*(each for each in rounds if each["round"] < entry["round"]), entry]
        return rounds

    def fraction(self) -> float:
        return max((entry["fraction"] for entry in self.history()), default=0.0)

    def run(self, train_settings: Train) -> list[str]:
        """Saves the model, and returns a digest of each worker's weights."""
        placement = place(train_settings)
        trainer = Trainer(
            lambda: self._work(placement),
            backend_config=FileRendezvous(str(self.folder)),
            scaling_config=placement.scaling,
            run_config=RunConfig(  # type: ignore[arg-type]  # Ray's hints are those of Train's old API
                name="checkpoints",
                storage_path=str(self.folder),
                failure_config=FailureConfig(
                    max_failures=WORKER_RESTARTS, controller_failure_limit=START_ATTEMPTS - 1
                ),
                checkpoint_config=CheckpointConfig(num_to_keep=2),
            ),
        )
        try:
            with _interruptible():
                outcome = trainer.fit().return_value  # type: ignore[attr-defined]
        except ControllerError as error:
            if not isinstance(error.controller_failure, WorkerGroupStartupTimeoutError):
                raise
            raise DiscoError(
                f"Ray found no room for {placement.workers} training workers, each with "
                f"{placement.scaling.resources_per_worker}. Another job may hold what they need."
            ) from None
        if isinstance(outcome, DiscoError):
            raise outcome
        return list(outcome)

    def _work(self, placement: Placement) -> list[str] | DiscoError:
        torch.set_num_threads(max(placement.cores, 1))
        device = get_device() if placement.use_gpu else torch.device("cpu")
        if placement.use_gpu:
            torch.cuda.set_device(device)  # NCCL sends objects through the current card
        checkpoint = ray.train.get_checkpoint()
        try:
            with checkpoint.as_directory() if checkpoint else nullcontext() as resume:
                model = DiscoModel(**self.settings.model_dump(), device=device).fit_prepared(
                    self.profile,
                    self._own_rows(),
                    design=self.design,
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
        needed = batches.columns_with(self.exposures, [each.name for each in self.profile.features])
        needed.remove(columns.USER_ID)
        for batch in read_share(self.exposures, needed, distributed.get_rank(), distributed.get_world_size()):
            if training := batch.filter(~batch[columns.HOLDOUT].to_numpy()):
                yield training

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


def _weights_digest(model: DiscoModel) -> str:
    weights = (tensor.cpu().numpy().tobytes() for tensor in model.state_dict().values())
    return hashlib.sha256(b"".join(weights)).hexdigest()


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
