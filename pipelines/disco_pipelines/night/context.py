"""What the stages of a night share: fingerprints, folders, and engines that start when first needed."""

from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Self

from disco.config import Config
from disco_pipelines.cli.display import Display
from disco_pipelines.engines import ray_session
from disco_pipelines.night import publishing
from disco_pipelines.night.input_digests import catalog_digest, files_digest
from disco_pipelines.night.workspace import RECORD, digest, fresh_folder
from disco_pipelines.registry.tracking import Run
from disco_pipelines.registry.versions import Registry, Version

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

MODEL_SECTIONS = {"name", "gate", "model", "train", "promotion"}
RESULT_SECTIONS = {"budget", "score"}
ADDRESSES = {"output", "ray", "mlflow"}


def today() -> date:
    return datetime.now(UTC).date()


class Night:
    """Each fingerprint covers what its stages read, so that a new budget, say, needs no new model."""

    def __init__(self, config: Config, as_of: date, display: Display, same_input: bool = False) -> None:
        """With `same_input`, tables that are already prepared stay in use if the input changes."""
        self.config, self.as_of, self.display, self.same_input = config, as_of, display, same_input
        self.output = Path(config.output)
        self._engine = ExitStack()
        self._spark: SparkSession | None = None
        self._has_ray = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_engine()

    def spark(self) -> "SparkSession":
        from disco_jobs.session import spark_session

        if self._spark is None:
            self._stop_engine()
            self._spark = self._engine.enter_context(spark_session(self.config, Path("/dev/stderr")))
        return self._spark

    def start_ray(self) -> None:
        if not self._has_ray:
            self._stop_engine()
            self._engine.enter_context(ray_session(self.config.ray))
            self._has_ray = True

    def _stop_engine(self) -> None:
        """One engine at a time, so that each has the machine's memory."""
        self._engine.close()
        self._spark, self._has_ray = None, False

    @cached_property
    def data_fingerprint(self) -> str:
        sections = self.config.model_dump(exclude=MODEL_SECTIONS | RESULT_SECTIONS | ADDRESSES)
        settings = digest(version("discomodel"), self.as_of, sections)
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

    @cached_property
    def model_fingerprint(self) -> str:
        return digest(self.data_fingerprint, self.config.model_dump(include=MODEL_SECTIONS))

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.model_fingerprint, self.config.model_dump(include=RESULT_SECTIONS))

    @property
    def work(self) -> Path:
        return self.output / "work" / f"{self.as_of}-{self.data_fingerprint}"

    @property
    def prepared(self) -> Path:
        return self.work / "prepare"

    def folder(self, stage: str, *inputs: object) -> Path:
        return self.work / f"{stage}-{digest(*inputs)}"

    @cached_property
    def is_backfill(self) -> bool:
        """A past night that is run after a later one. It moves neither the champion nor `latest.json`."""
        published, tomorrow = publishing.latest(self.output), today() + timedelta(days=1)
        if published and published.as_of >= tomorrow:  # release 0.2.0 would run a night in the future
            published = next(publishing.published_before(self.output, tomorrow), None)
        return any(
            found and self.as_of < found.as_of < tomorrow for found in (published, self.registry.champion())
        )

    @cached_property
    def registry(self) -> Registry:
        return Registry(self.config)

    @cached_property
    def run(self) -> Run:
        return Run(self.config, self.as_of, self.model_fingerprint)

    def champion(self) -> Version | None:
        return self.registry.champion_on(self.as_of) if self.is_backfill else self.registry.champion()

    def challenger(self) -> Version | None:
        """Tonight's model, once it is registered. One that a later champion has overtaken is past judging."""
        challenger, champion = self.registry.newest(self.model_fingerprint), self.champion()
        overtaken = challenger and champion and champion.number > challenger.number
        return None if overtaken and not self.is_backfill else challenger

    def saved_model(self, model: Version) -> Path:
        """A local copy from the registry, so that what scores is what was registered."""
        folder = self.folder("model", model.source)
        if not folder.exists():
            self.registry.download(model, fresh_folder(self.work / "download")).rename(folder)
        return folder
