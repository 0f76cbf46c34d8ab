"""Training on prepared tables, as a Ray Train worker does it."""

from collections.abc import Callable, Iterable
from pathlib import Path

import torch

from disco.config.model import ModelSettings
from disco.data.profile import Profile
from disco.model.api import DiscoModel
from disco.model.nn.encoding import Table
from disco.model.training.checkpoint import Progress
from disco.model.training.phases import fit_predictor

__all__ = ["Progress", "train"]


def train(
    profile: Profile,
    batches: Iterable[Table],
    settings: ModelSettings,
    *,
    device: torch.device | str = "cpu",
    on_progress: Callable[[Progress], None] | None = None,
    resume: Path | None = None,
) -> DiscoModel:
    """Under torch.distributed each worker brings its own rows, and all end with the same weights."""
    fitted = fit_predictor(profile, batches, settings, torch.device(device), on_progress, resume)
    return DiscoModel(**settings.model_dump()).adopt(*fitted, profile.treatment.arms)
