"""A saved model: a folder with `model.json` and `weights.safetensors`. Nothing in it is a pickle."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from disco.config.model import ModelSettings
from disco.errors import DataError
from disco.model.findings import Findings
from disco.model.nn.predictor import Blueprint, Predictor

FORMAT_VERSION = 3  # format 2 lacks periods and the outcome's usual range, and format 1 also a shortcut
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"

Label = bool | int | float | str


class Description(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    settings: ModelSettings
    findings: Findings
    labels: tuple[Label, ...]  # the arms as the user wrote them, so that 5 comes back as 5 and not "5"
    blueprint: Blueprint


def write(folder: Path, description: Description, predictor: Predictor) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: part.cpu().contiguous() for name, part in predictor.state_dict().items()}
    # Both files are whole before either replaces an older model's.
    with TemporaryDirectory(dir=folder) as scratch:
        Path(scratch, WEIGHTS).write_bytes(save(weights))
        Path(scratch, DESCRIPTION).write_text(description.model_dump_json(), encoding="utf-8")
        for name in (WEIGHTS, DESCRIPTION):
            Path(scratch, name).replace(folder / name)


def read(folder: Path) -> tuple[Description, Predictor]:
    try:
        stored = json.loads((folder / DESCRIPTION).read_bytes())
        version = stored["format_version"]
        if version in range(1, FORMAT_VERSION + 1):
            description = Description.model_validate(stored)
            with torch.random.fork_rng(devices=[]):
                predictor = Predictor(description.blueprint)
            predictor.load_state_dict(load_file(folder / WEIGHTS))
            return description, predictor
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        raise DataError(f"{folder} does not hold a whole saved model: {error}") from None
    raise DataError(
        f"The model in {folder} has format {version}; this release reads up to format {FORMAT_VERSION}. "
        "Upgrade discomodel."
    )
