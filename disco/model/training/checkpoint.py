"""The progress of a fit, and the state from which an interrupted one resumes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from disco.model.training import collectives

STATE_FILE = "training.safetensors"


@dataclass(frozen=True)
class Progress:
    phase: str
    round: int
    fraction: float  # a guess, since validation decides how many rounds there are
    training_loss: float
    validation_loss: float
    state: dict[str, Tensor]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        save_file({name: part.cpu().clone() for name, part in self.state.items()}, folder / STATE_FILE)


class Checkpointer:
    """Holds every phase's state. On resuming, a finished phase finds its last state and does no more."""

    def __init__(self, on_progress: Callable[[Progress], None] | None, resume: Path | None) -> None:
        self._on_progress = on_progress
        saved, workers = load_file(resume / STATE_FILE) if resume else {}, collectives.count()
        # Another number of workers draws other batches and chooses other inputs, so it starts again.
        resumes = int(saved.get("workers", 0)) == workers
        self._state = saved if resumes else {"round": torch.tensor(0), "workers": torch.tensor(workers)}
        self._phase = ""

    def track(self, phase: str, tensors: Sequence[Tensor]) -> None:
        """Starts a phase whose state is `tensors`, and fills them with what was saved of it."""
        self._phase = phase
        for position, tensor in enumerate(tensors):
            name = f"{phase}.{position}"
            if name in self._state:
                tensor.copy_(self._state[name])
            self._state[name] = tensor

    def report(self, training_loss: float, validation_loss: float) -> None:
        self._state["round"] += 1
        if self._on_progress:
            number = int(self._state["round"])
            self._on_progress(
                Progress(self._phase, number, 1 - 0.93**number, training_loss, validation_loss, self._state)
            )
