"""The registered model's versions. The `champion` alias names the live one.

A version's tags hold its decision, its verdict and the champion that it replaced. It needs nothing from its
run or its experiment, which users delete.
"""

import json
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow.artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from pydantic import BaseModel, Json

from disco.config import Config, Exposures
from disco.data.profile import Profile
from disco.errors import DiscoError
from disco.evaluation.holds import Safety
from disco.evaluation.records import Decision
from disco_pipelines.registry.tracking import Run, connect
from disco_pipelines.upgrades import upgrade_tags

CHAMPION, CHALLENGER = "champion", "challenger"
HOW_EVENTS_ARE_READ = {"path", "table", "time", "time_format", "decimal", "user_id"}


class Version(BaseModel, frozen=True):
    """From `as_of` on, each field is read from the tag of its name."""

    number: int
    source: str  # unique, even across registries
    as_of: date
    split: str  # how the holdout was drawn when it trained
    decision: Decision | None
    compared_with: int | None = None
    replaces: int | None = None
    restored_on: date | None = None  # by a rollback, which starts its age again
    safety: Json[Safety] | None = None  # None until it is first judged
    outcome: Json[dict[str, Any]] | None = None  # see `outcome_settings`


def outcome_settings(exposures: Exposures) -> dict[str, Any]:
    """The settings that define the outcome. Defaults are left out, so that a new key changes nothing."""
    events = exposures.events and exposures.events.model_dump(
        mode="json", exclude=HOW_EVENTS_ARE_READ, exclude_defaults=True
    )
    direction = {"better": "lower"} if exposures.better == "lower" else {}
    return {"outcome_window_days": exposures.outcome_window_days, "events": events} | direction


class Registry:
    def __init__(self, config: Config) -> None:
        self.client, self.name = connect(config), config.name
        self._outcome = outcome_settings(config.exposures)
        self._profiles: dict[int, Profile] = {}

    def version(self, number: int | None) -> Version | None:
        return self._load(self.client.get_model_version(self.name, str(number))) if number else None

    def champion(self) -> Version | None:
        aliases = self._aliases() or {}
        return self.version(int(aliases.get(CHAMPION, 0)))

    def champion_on(self, as_of: date) -> Version | None:
        """The last champion that had seen nothing later than `as_of`."""
        champion = self.champion()
        while champion and champion.as_of > as_of:
            champion = self.version(champion.replaces)
        return champion

    def newest(self, fingerprint: str) -> Version | None:
        found = self.client.search_model_versions(f"tags.fingerprint = '{fingerprint}'")
        own = (self._load(stored) for stored in found if stored.name == self.name)
        return max(own, key=lambda version: version.number, default=None)

    def register(self, run: Run, model: Any, fingerprint: str, as_of: date, split: str) -> Version:
        if self._aliases() is None:
            self._create()
        tags = {"fingerprint": fingerprint, "as_of": str(as_of), "split": split}
        tags["outcome"] = json.dumps(self._outcome)
        stored = self.client.create_model_version(
            self.name, model.model_uri, run.id, tags=tags, model_id=model.model_id
        )
        self.client.set_registered_model_alias(self.name, CHALLENGER, stored.version)
        return self._load(stored)

    def set_champion(self, challenger: Version) -> None:
        champion = self.champion()
        if champion and champion.number != challenger.number:
            self._tag(challenger, replaces=champion.number)
        self.client.set_registered_model_alias(self.name, CHAMPION, str(challenger.number))

    def record(self, challenger: Version, decision: Decision, champion: Version | None, forced: bool) -> None:
        verdict = "forced" if forced else "promoted" if decision.promote else "rejected"
        if champion:
            self._tag(challenger, compared_with=champion.number)
        self._tag(challenger, reasons="\n".join(decision.reasons), decision=verdict)

    def store_safety(self, version: Version, safety: Safety) -> None:
        self._tag(version, safety=safety.model_dump_json())

    def restart_age(self, version: Version, day: date) -> None:
        self._tag(version, restored_on=day)

    def roll_back(self, today: date) -> tuple[Version, Version]:
        """Returns the replaced champion and the restored one."""
        champion = self.champion()
        previous = self.version(champion.replaces) if champion else None
        if not champion or not previous:
            raise DiscoError(f"{self.name!r} has no earlier champion to restore.")
        reason = f"Version {champion.number} was promoted, and then rolled back to version {previous.number}."
        if champion.safety and champion.safety.hold:
            own = previous.safety or Safety(as_of=previous.as_of)
            self.store_safety(previous, own.in_place_of(champion.safety))
        self.restart_age(previous, today)
        self.client.set_registered_model_alias(self.name, CHAMPION, str(previous.number))
        self._tag(champion, reasons=reason, decision="rolled back")
        return champion, self.champion() or previous

    def other_outcome(self, version: Version) -> dict[str, Any]:
        """The settings of the version's outcome that differ from the config's."""
        trained, now = (
            {"better": "higher"} | each for each in (version.outcome or self._outcome, self._outcome)
        )
        return {key: value for key, value in trained.items() if value != now[key]}

    def profile(self, version: Version) -> Profile:
        from disco.model.api import DiscoModel

        if version.number not in self._profiles:
            with TemporaryDirectory() as folder:
                self._profiles[version.number] = DiscoModel.load(self.download(version, Path(folder))).profile
        return self._profiles[version.number]

    def download(self, version: Version, folder: Path) -> Path:
        """Returns the saved DiscoModel's folder, somewhere under `folder`."""
        # Not by its `source`, which MLflow no longer finds once the experiment is deleted.
        uri = f"models:/{self.name}/{version.number}"
        logged = mlflow.artifacts.download_artifacts(uri, dst_path=str(folder))
        return Path(logged) / "artifacts" / "model"

    def _load(self, stored: ModelVersion) -> Version:
        if "as_of" not in stored.tags:
            raise DiscoError(f"Version {stored.version} of {stored.name!r} was not registered by disco.")
        tags = {key: value for key, value in upgrade_tags(stored, self.client).items() if value}
        verdict, reasons = tags.get("decision"), tuple(tags.get("reasons", "").splitlines())
        decision = Decision(promote=verdict in ("promoted", "forced"), reasons=reasons) if verdict else None
        return Version.model_validate(
            tags | {"number": stored.version, "source": stored.source, "decision": decision}
        )

    def _aliases(self) -> dict[str, str] | None:
        """None before this account has registered the model."""
        try:
            return dict(self.client.get_registered_model(self.name).aliases)
        except MlflowException as error:
            # A server with accounts tells only an admin that a name is unused.
            if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "PERMISSION_DENIED"):
                return None
            raise

    def _create(self) -> None:
        try:
            self.client.create_registered_model(self.name)
        except MlflowException as error:
            if error.error_code == "RESOURCE_ALREADY_EXISTS":
                raise DiscoError(
                    f"MLflow has a registered model {self.name!r} that this account may not read. "
                    "Ask for permission to manage it, or choose another `name`."
                ) from None
            raise

    def _tag(self, version: Version, **tags: object) -> None:
        for key, value in tags.items():
            self.client.set_model_version_tag(self.name, str(version.number), key, str(value))
