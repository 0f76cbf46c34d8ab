"""Fills in what release 0.2.0 did not store, as a manifest or a registered version is loaded.

The rest of the package sees today's formats only.
"""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

HARM_WARNING_OF_0_2 = "Hold tonight's list: on held-out users, it did harm."


def upgrade_manifest(stored: dict[str, Any], output: Path) -> dict[str, Any]:
    """The config's name was only in the report's title, and a hold was only a warning."""
    as_of = stored["as_of"]
    if not stored.get("name") and (report := output / stored["report"]).exists():
        title = re.search(rf"<title>(.+), {as_of}</title>", report.read_text(encoding="utf-8"))
        stored["name"] = title and title[1]
    if HARM_WARNING_OF_0_2 in stored["warnings"]:
        reason = f"Its list did harm on the held-out users of {as_of}."
        stored["hold"] = {"since": as_of, "cause": "harm", "reason": reason}
    return stored


def upgrade_tags(stored: ModelVersion, client: MlflowClient) -> dict[str, str]:
    """The outcome's settings were only in the params of the run and of the logged model."""
    tags, model_id = dict(stored.tags), str(stored.source).removeprefix("models:/")
    readers: tuple[Callable[[], dict[str, str]], ...] = (
        lambda: client.get_run(str(stored.run_id)).data.params,
        lambda: client.get_logged_model(model_id).params,  # outlasts a deleted run
    )
    for read_params in readers:
        with suppress(MlflowException):
            if "outcome" not in tags and (params := read_params()):
                tags["outcome"] = json.dumps(outcome_settings_of_0_2(params))
                client.set_model_version_tag(stored.name, stored.version, "outcome", tags["outcome"])
    return tags


def outcome_settings_of_0_2(params: Mapping[str, str]) -> dict[str, Any]:
    window, measure = params.get("exposures.outcome_window_days"), params.get("exposures.events.measure")
    events = {"measure": None if measure == "any" else measure, "value": params.get("exposures.events.value")}
    return {
        "outcome_window_days": float(window) if window else None,
        "events": {key: value for key, value in events.items() if value} if measure else None,
    }
