"""Runs stages as `stages/table.py` declares them."""

import traceback
from importlib import import_module
from typing import Any

from disco_pipelines.night.context import Night
from disco_pipelines.night.failures import training_failure
from disco_pipelines.night.scoring_model import scoring_model, was_judged
from disco_pipelines.stages.table import STAGES, TABLE


def run_stage(night: Night, name: str) -> None:
    """`disco STAGE`."""
    _require(night, name)
    _call(night, name, "conclude")


def run_night(night: Night) -> None:
    """`disco run`. If no challenger comes of the night, the champion still scores."""
    if _call(night, "publish", "stored_result"):
        night.reporter.say("This night is already published, and its input and config are unchanged.")
        return run_stage(night, "publish")
    # Ask for promote alone: it runs train and evaluate, unless its decision is already stored.
    needed = {name for stage in TABLE for name in stage.needs}
    for stage in (stage for stage in TABLE if not (stage.makes_challenger and stage.name in needed)):
        try:
            _require(night, stage.name)
        except Exception:
            if not (stage.makes_challenger and night.champion() and training_failure(night)):
                raise
            traceback.print_exc()
    return run_stage(night, "publish")


def _require(night: Night, name: str) -> None:
    """Puts the stage's result in `night.results`, after running what it needs."""
    if name in night.results:
        return
    if stored := _call(night, name, "stored_result"):
        night.results[name] = stored
        return
    for need in STAGES[name].needs:
        _require(night, need)
    for need in STAGES[name].needs_if_judged:
        if was_judged(night, scoring_model(night)):
            _require(night, need)
    night.results[name] = _call(night, name, "run")


def _call(night: Night, stage: str, function: str) -> Any:
    """None if the stage's module leaves out an optional function."""
    module = import_module(f"disco_pipelines.stages.{stage}")
    return getattr(module, function)(night) if function == "run" or hasattr(module, function) else None
