"""Training on prepared tables, as a Ray Train worker does it."""

from collections.abc import Callable, Iterable
from pathlib import Path

import torch

from disco.config.learning import ModelSettings
from disco.model.api import DiscoModel
from disco.model.encoding import Table
from disco.model.fitting import fit_predictor
from disco.model.journal import Progress
from disco.profile import Profile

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
