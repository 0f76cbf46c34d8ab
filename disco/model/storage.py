"""A saved model: a folder with `model.json` and `weights.safetensors`. Nothing in it is a pickle."""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from disco.config.model import ModelSettings
from disco.data.labels import Label
from disco.data.profile import Profile
from disco.errors import DataError
from disco.model.findings import Findings
from disco.model.inputs import MISSING
from disco.model.nn.predictor import Predictor
from disco.model.spec import ModelSpec, Sizes

FORMAT_VERSION = 4  # which added optional parts to the spec of format 3
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"


class Design(BaseModel, frozen=True):
    """The arguments of `fit` that say how the rows came about. `disco.evaluate` reads a frame likewise."""

    user_id: str | None = None
    time: str | None = None
    propensity: str | None = None
    random: bool | str = True
    sample_weight: bool | str = False  # its column, or True if it was given as numbers


class Description(BaseModel, frozen=True, ser_json_inf_nan="strings"):
    format_version: int = FORMAT_VERSION
    settings: ModelSettings
    findings: Findings
    labels: tuple[Label, ...]  # the arms as the user wrote them, so that 5 comes back as 5 and not "5"
    spec: ModelSpec
    design: Design | None = None  # older models have only a timeline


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
            weights = load_file(folder / WEIGHTS)
            if version < 3:
                stored, weights = _upgrade_to_3(stored, weights)
            description = Description.model_validate(stored)
            predictor = Predictor(description.spec)
            predictor.load_state_dict(weights)
            return description, predictor
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        raise DataError(f"{folder} does not hold a whole saved model: {error}") from None
    raise DataError(
        f"The model in {folder} has format {version}; this release reads up to format {FORMAT_VERSION}. "
        "Upgrade discomodel."
    )


def _upgrade_to_3(stored: Any, weights: dict[str, Tensor]) -> tuple[Any, dict[str, Tensor]]:
    """Formats 1 and 2 had no spec, and other names for the weights. Format 1 had no distilled network."""
    old = stored["blueprint"]
    profile = Profile.model_validate(old["profile"])
    sizes = Sizes(members=old["members"], distilled=old.get("shortcut", ()))
    names = {
        "portraitist": "feature_encoder",
        "portrait": "embedding",
        "reader": "trait_encoder",
        "shortcut": "distilled",
    }
    renamed = {
        re.sub("|".join(names), lambda name: names[name[0]], key): part for key, part in weights.items()
    }
    labels = {each.name for each in profile.features if each.kind == "categorical"}
    for each in old["inputs"]:
        if each["feature"] in labels and each["start"] == 250:  # the code of a gap
            each.update(start=MISSING, stop=MISSING)
    # Their families were chosen as if no outcome were a count, or revenue with refunds.
    outcome = profile.outcome.model_copy(update={"refunds": float(profile.outcome.lowest < 0)})
    spec = ModelSpec.of(profile.model_copy(update={"outcome": outcome}), old["inputs"], sizes)
    if spec.family.kind == "binary":
        spec = spec.model_copy(update={"family": spec.family.model_copy(update={"sign": 1})})
    return stored | {"format_version": 3, "spec": spec}, renamed
