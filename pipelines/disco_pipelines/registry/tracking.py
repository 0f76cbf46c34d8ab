"""The MLflow run that holds what a night measured."""

import json
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Metric, Param

from disco.config import Config
from disco.data.gate_result import GateResult
from disco.evaluation.ledger import Entry, Pooled
from disco_pipelines.redaction import redact
from disco_pipelines.registry import embedded

LOGGED_SETTINGS = {"features", "categorical", "exposures", "users", "offers", "model", "train", "promotion"}


def tracking_uri(config: Config) -> str:
    return config.mlflow.tracking_uri or f"sqlite:///{Path(config.output) / embedded.DATABASE}"


def connect(config: Config) -> mlflow.MlflowClient:
    if not config.mlflow.tracking_uri:
        embedded.create(Path(config.output))
    embedded.follow_move(Path(config.output))
    mlflow.set_tracking_uri(tracking_uri(config))
    mlflow.set_registry_uri(tracking_uri(config))
    return mlflow.MlflowClient()


class Run:
    """Every stage finds the night's run by its fingerprint, and the first one creates it."""

    def __init__(self, config: Config, as_of: date, fingerprint: str) -> None:
        self.client = connect(config)
        experiment = self._experiment(config)
        found = self.client.search_runs([experiment], f"tags.fingerprint = '{fingerprint}'", max_results=1)
        tags = {"fingerprint": fingerprint, "as_of": str(as_of)}
        run = found[0] if found else self.client.create_run(experiment, tags=tags, run_name=str(as_of))
        self.id: str = run.info.run_id
        if not run.data.params:
            settings = _flatten(config.model_dump(include=LOGGED_SETTINGS, exclude_none=True))
            self.client.log_batch(self.id, params=[Param(key, redact(value)) for key, value in settings])

    def _experiment(self, config: Config) -> str:
        if experiment := self.client.get_experiment_by_name(config.name):
            if experiment.lifecycle_stage == "active":
                return str(experiment.experiment_id)
            self._free_name(experiment.experiment_id, config.name)
        # A server knows where artifacts go. A bare database would put them in the current folder.
        served = tracking_uri(config).startswith("http")
        location = None if served else (Path(config.output) / embedded.ARTIFACTS).as_uri()
        return str(self.client.create_experiment(config.name, location))

    def _free_name(self, deleted: str, name: str) -> None:
        """A deleted experiment keeps its name, and `mlflow gc` keeps one that holds a registered model."""
        self.client.restore_experiment(deleted)  # only an active one can be renamed
        self.client.rename_experiment(deleted, f"{name} (deleted experiment {deleted})")
        self.client.delete_experiment(deleted)

    def log_metrics(self, metrics: Mapping[str, float]) -> None:
        self._log((name, value, 0) for name, value in metrics.items())

    def log_losses(self, history: Iterable[Mapping[str, Any]]) -> None:
        names = ("training_loss", "validation_loss")
        self._log((name, entry[name], entry["round"]) for entry in history for name in names)

    def log_ledger(self, ledger: Sequence[Entry]) -> None:
        """The pooled figures, and each list in a table."""
        if ledger:
            self.log_metrics(Pooled.of(ledger).metrics())
            self.log_text(
                "ledger.json", json.dumps([each.model_dump(mode="json") for each in ledger], indent=2)
            )

    def _log(self, points: Iterable[tuple[str, float, int]]) -> None:
        now = int(time.time() * 1000)
        finite = [Metric(name, value, now, step) for name, value, step in points if math.isfinite(value)]
        self.client.log_batch(self.id, metrics=finite)

    def log_validation(self, result: GateResult) -> None:
        self.log_text("validation.json", result.model_dump_json(indent=2))
        self.tag("validation", "failed" if result.training_faults or result.scoring_faults else "passed")

    def log_text(self, name: str, text: str) -> None:
        self.client.log_text(self.id, text, name)

    def log_figure(self, name: str, figure: Any) -> None:
        self.client.log_figure(self.id, figure, name)

    def tag(self, name: str, value: str) -> None:
        self.client.set_tag(self.id, name, value)

    def end(self, succeeded: bool) -> None:
        self.client.set_terminated(self.id, "FINISHED" if succeeded else "FAILED")


def _flatten(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        # An offer's label, or a filter's column, is the user's own text, which MLflow may refuse as a key.
        if isinstance(value, dict) and name not in ("offers", "filter"):
            yield from ((f"{name}.{key}", text) for key, text in _flatten(value))
        else:
            yield name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
