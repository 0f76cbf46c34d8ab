"""What the stages of a night share: results, fingerprints, folders, and engines that start when needed."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from pydantic import BaseModel

from disco.config import Config
from disco.data.gate_result import GateResult
from disco.data.preparation import Preparation
from disco.evaluation.records import Decision
from disco_pipelines.engines import ray_session
from disco_pipelines.night import publishing
from disco_pipelines.night.input_digests import catalog_digest, files_digest
from disco_pipelines.night.workspace import RECORD, cached_record, digest, fresh_folder
from disco_pipelines.registry.tracking import Run
from disco_pipelines.registry.versions import Registry, Version

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from disco.model.api import DiscoModel


class Line(Protocol):
    """A stage's progress. The stage sets `fraction` if it can tell how far it is, and `result` at its end."""

    result: str
    failed: bool
    fraction: Callable[[], float] | None


class Reporter(Protocol):
    shown: list[str]  # the stages that have had a line

    def stage(self, name: str) -> AbstractContextManager[Line]: ...
    def say(self, message: str) -> None: ...


def today() -> date:
    return datetime.now(UTC).date()


@dataclass
class Night:
    config: Config
    as_of: date
    reporter: Reporter
    sections: Callable[[str], set[str]]  # the config sections that a stage's result depends on
    same_input: bool = False  # tables that are already prepared stay in use if the input changes
    force: bool = False  # promote the challenger whatever the decision

    def __post_init__(self) -> None:
        self.output = Path(self.config.output)
        self.results: dict[str, Any] = {}  # by stage, as the runner meets this command's needs
        self.folders: dict[str, Path] = {}  # by stage: where `cached` keeps its files
        self._engine = ExitStack()
        self._spark: SparkSession | None = None
        self._has_ray = False

    @property
    def preparation(self) -> Preparation:
        return cast(Preparation, self.results["prepare"])

    @property
    def gate(self) -> GateResult:
        return cast(GateResult, self.results["validate"])

    def cached[Record: BaseModel](
        self,
        stage: str,
        kind: type[Record],
        work: Callable[[Path, Line], Record],
        *inputs: object,
        is_current: Callable[[Record], bool] = bool,
    ) -> Record:
        """The stage's record for its fingerprint and `inputs`. If there is none, `work` makes it."""

        def reported(folder: Path) -> Record:
            with self.reporter.stage(stage) as line:
                return work(folder, line)

        folder = self.prepared if stage == "prepare" else self.folder(stage, self.fingerprint(stage), *inputs)
        self.folders[stage] = folder
        return cached_record(folder, kind, reported, is_current)

    def spark(self) -> SparkSession:
        from disco_jobs.session import spark_session

        if self._spark is None:
            self.close()
            self._spark = self._engine.enter_context(spark_session(self.config, Path("/dev/stderr")))
        return self._spark

    def start_ray(self) -> None:
        if not self._has_ray:
            self.close()
            self._engine.enter_context(ray_session(self.config.ray))
            self._has_ray = True

    def close(self) -> None:
        """Stops the engine. Only one runs at a time, so that each has the machine's memory."""
        self._engine.close()
        self._spark, self._has_ray = None, False

    @cached_property
    def data_fingerprint(self) -> str:
        sections = self.config.model_dump(include=self.sections("prepare"))
        settings = digest(version("discomodel"), self.as_of, sections, self.config.limit_columns)
        if self.same_input and (prepared := self._already_prepared(settings)):
            return prepared
        inputs = [
            files_digest(source.path) if source.path else catalog_digest(self.spark(), str(source.table))
            for source in self.config.sources
        ]
        return settings + digest(inputs)

    def _already_prepared(self, settings: str) -> str | None:
        """The fingerprint of tonight's tables under these settings, whatever input they came from."""
        record = next(self.output.glob(f"work/{self.as_of}-{settings}*/prepare/{RECORD}"), None)
        return record.parents[1].name.removeprefix(f"{self.as_of}-") if record else None

    def fingerprint(self, stage: str) -> str:
        """Covers only what the stage depends on, so that a new budget, say, needs no new model."""
        return digest(self.data_fingerprint, self.config.model_dump(include=self.sections(stage)))

    @property
    def work(self) -> Path:
        return self.output / "work" / f"{self.as_of}-{self.data_fingerprint}"

    @property
    def prepared(self) -> Path:
        return self.work / "prepare"

    def folder(self, name: str, *inputs: object) -> Path:
        return self.work / f"{name}-{digest(*inputs)}"

    @cached_property
    def is_backfill(self) -> bool:
        """A past night that is run after a later one. It moves neither the champion nor `latest.json`."""
        published, tomorrow = publishing.latest(self.output), today() + timedelta(days=1)
        if published and published.as_of >= tomorrow:  # a night dated in the future does not count
            published = next(publishing.published_before(self.output, tomorrow), None)
        return any(
            found and self.as_of < found.as_of < tomorrow for found in (published, self.registry.champion())
        )

    @cached_property
    def registry(self) -> Registry:
        return Registry(self.config)

    @cached_property
    def run(self) -> Run:
        return Run(self.config, self.as_of, self.fingerprint("train"))

    def champion(self) -> Version | None:
        return self.registry.champion_on(self.as_of) if self.is_backfill else self.registry.champion()

    def challenger(self) -> Version | None:
        """Tonight's model, once it is registered. None if a newer version has become the champion."""
        challenger, champion = self.registry.newest(self.fingerprint("train")), self.champion()
        overtaken = challenger and champion and champion.number > challenger.number
        return None if overtaken and not self.is_backfill else challenger

    def decision(self) -> Decision | None:
        return challenger.decision if (challenger := self.challenger()) else None

    def champion_to_beat(self, challenger: Version) -> Version | None:
        """The champion that the challenger was judged against, or is about to be."""
        if challenger.decision:
            return self.registry.version(challenger.compared_with)
        champion = self.champion()
        promoted_before_a_crash = champion and champion.number == challenger.number
        return self.registry.version(challenger.replaces) if promoted_before_a_crash else champion

    def load_model(self, model: Version) -> DiscoModel:
        from disco_pipelines.distributed.scoring_job import load_model

        return load_model(self.saved_model(model))

    def saved_model(self, model: Version) -> Path:
        """A local copy from the registry, so that what scores is what was registered."""
        folder = self.folder("model", model.source)
        if not folder.exists():
            self.registry.download(model, fresh_folder(self.work / "download")).rename(folder)
        return folder
