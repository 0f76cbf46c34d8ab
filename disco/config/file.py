"""The whole config, the checks that span its sections, and its TOML file."""

import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError, model_validator

from disco import limits
from disco.config.decisions import Budget, Promotion
from disco.config.gate import Gate
from disco.config.model import ModelSettings
from disco.config.runtime import Mlflow, Ray, Score, Spark, Train
from disco.config.section import Section
from disco.config.tables import CONTROL, Dose, Exposures, Source
from disco.config.users import Users
from disco.data import columns
from disco.data.experiment_faults import random_setting_fault, side_name_fault
from disco.data.history import Timeline
from disco.data.labels import label_of
from disco.errors import ConfigError

BLANK = "FILL IN"  # what `disco init` writes where it cannot tell


class Config(Section):
    name: str = Field(pattern=r"^\w[\w. -]*$", max_length=200)  # it becomes part of a model's URI
    output: str = Field(min_length=1)
    features_skip_roles: bool = False
    features: tuple[str, ...] = Field(min_length=1, max_length=limits.MAX_FEATURES)
    categorical: tuple[str, ...] = ()
    exposures: Exposures
    users: Users | None = None
    offers: dict[str, Dose] | None = Field(default=None, min_length=1, max_length=limits.MAX_ARMS - 1)
    budget: Budget | None = None
    gate: Gate = Gate()
    model: ModelSettings = ModelSettings()
    train: Train = Train()
    score: Score = Score()
    promotion: Promotion = Promotion()
    spark: Spark = Spark()
    ray: Ray = Ray()
    mlflow: Mlflow = Mlflow()

    @property
    def timeline(self) -> Timeline | None:
        section = self.exposures
        if not (section.user_id and section.time):
            return None
        return Timeline(
            user_id=section.user_id,
            time=section.time,
            window=section.outcome_window_days or 0,
            propensity=section.propensity,
            random=section.random_column,
        )

    @property
    def sources(self) -> list[Source]:
        return [source for source in (self.exposures, self.users, self.exposures.events) if source]

    def id_column(self, source: Source | None) -> str | None:
        """The user id's name in one of the tables."""
        return (source and source.user_id) or self.exposures.user_id

    @property
    def doses(self) -> dict[str, tuple[float, ...]]:
        """Each arm's dose, the control first. Empty when the arms are named."""
        named: dict[str, Any] = {"control": self.exposures.control, **self.offers} if self.offers else {}
        return {
            label: tuple(map(float, dose if isinstance(dose, tuple) else [dose]))
            for label, dose in named.items()
        }

    @property
    def cooldown_days(self) -> float:
        given = self.budget.cooldown_days if self.budget else None
        return (self.exposures.outcome_window_days or 0) if given is None else given

    @property
    def guardrails(self) -> tuple[str, ...]:
        return tuple(sorted(self.budget.guardrails)) if self.budget else ()

    @property
    def sides(self) -> tuple[str, ...]:
        """The outcomes that are learned beside the main one."""
        return columns.sides(self.exposures.cost, self.guardrails)

    @property
    def group_column(self) -> str | None:
        return self.budget.by if self.budget else None

    @property
    def limit_columns(self) -> tuple[str | None, ...]:
        """All that the prepared tables take from [budget]."""
        return self.group_column, *self.guardrails

    @property
    def named_offers(self) -> set[str]:
        """Those that the budget prices or has withdrawn."""
        return {*self.budget.cost, *self.budget.withdrawn} if self.budget else set()

    @property
    def control_spellings(self) -> tuple[str, str]:
        """The control's label as given, and as read: a CSV's "False" or "0.0" is the arm "false" or "0"."""
        given = CONTROL if self.offers else label_of(self.exposures.control_label)
        return given, given.lower() if given.lower() in ("true", "false") else given.removesuffix(".0")

    @model_validator(mode="before")
    @classmethod
    def _skip_roles(cls, given: Any) -> Any:
        """Lets a starter list the features before the user has said which columns have a role."""
        if not isinstance(given, dict) or given.get("features_skip_roles") is not True:
            return given
        sections = [given[name] for name in ("exposures", "users") if isinstance(given.get(name), dict)]
        keys = ("treatment", "outcome", "cost", "user_id", "time", "propensity", "random", "eligible")
        values = [section.get(key) for section in sections for key in keys]
        names = [name for value in values for name in (value if isinstance(value, list) else [value])]
        budget = given.get("budget")
        names += (
            budget["guardrails"]
            if isinstance(budget, dict) and isinstance(budget.get("guardrails"), dict)
            else ()
        )
        roles = {columns.suffix(name) or name for name in names if isinstance(name, str)}
        return given | {
            key: [name for name in given[key] if (columns.suffix(str(name)) or name) not in roles]
            for key in ("features", "categorical")
            if isinstance(given.get(key), list)
        }

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        faults = [*self._column_faults(), *self._join_faults(), *self._offer_faults(), *self._output_faults()]
        faults += self.budget.faults(self.exposures, self.offers) if self.budget else ()
        if faults:
            raise ValueError("\n- ".join(faults))
        return self

    def _column_faults(self) -> Iterator[str]:
        table = self.exposures
        roles = [
            *((name, "a feature") for name in self.features),
            *((name, "the treatment") for name in table.treatment_columns),
            (table.outcome, "the outcome"),
            *((name, "the user id") for name in {table.user_id, self.id_column(self.users)}),
            (table.propensity, "the propensity"),
            (table.random_column, "the mark of the random rows"),
        ]
        for name in _repeated(name for name, _ in roles if name):
            uses = " and as ".join(role for column, role in roles if column == name)
            yield f"the column {name!r} is given as {uses}"
        if fault := side_name_fault(self.sides, [table.time, *(name for name, _ in roles)]):
            yield fault
        if reserved := [name for name in self.features if not name or name.startswith(columns.PREFIX)]:
            yield f"features: a name cannot be empty or start with {columns.PREFIX!r}: {reserved}"
        if strays := [name for name in self.categorical if name not in self.features]:
            yield f"categorical names {strays}, which are not in features"

    def _join_faults(self) -> Iterator[str]:
        if self.users and not self.exposures.user_id:
            yield "[users] needs exposures.user_id, to join on"
        if self.users and self.users.time and not self.exposures.time:
            yield "users.time needs exposures.time, to choose each exposure's snapshot"

    def _offer_faults(self) -> Iterator[str]:
        parts, control = len(self.exposures.treatment_columns), self.exposures.control
        random, logged = self.exposures.random, bool(self.exposures.propensity)
        if fault := random_setting_fault(random, doses=bool(self.offers), propensity=logged):
            yield f"exposures: {fault}"
        if not self.offers:
            if parts != 1 or isinstance(control, tuple):
                yield "a numeric treatment needs [offers] to name the doses to score"
            return
        if isinstance(control, str | bool):
            yield "with [offers], exposures.control must be a dose: a number, or a list of numbers"
            return
        doses = self.doses.items()
        for label, dose in doses:
            if len(dose) != parts:
                yield f"the dose of {label!r} has {len(dose)} numbers, and exposures.treatment names {parts}"
        for same in _repeated(dose for _, dose in doses):
            yield f"offers: {[label for label, dose in doses if dose == same]} have the same dose"
        suffixes = list(columns.suffixes(("control", *self.offers)).values())
        if "control" in self.offers or not all(suffixes) or _repeated(suffixes):
            yield 'offers: labels must differ from "control" and from each other, beyond case and spacing'

    def _output_faults(self) -> Iterator[str]:
        if "://" in self.output:
            yield "output must be a folder, on a shared file system if there is a cluster, and not a URI"
        for source in self.sources:
            if source.path and Path(self.output).is_relative_to(source.path):
                yield f"output lies inside the table {source.path}, so it would be read as input"


def load_config(file: Path | str) -> Config:
    """Reads and checks a config. Its relative paths start at the file."""
    file = Path(file).absolute()
    try:
        settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read the config {file}: {error}") from None
    if blanks := list(_blanks(settings)):
        raise ConfigError(f'{file} has blanks. Replace "{BLANK}" in {", ".join(blanks)}.')
    _resolve_paths(settings, file.parent)
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        faults = map(_describe, error.errors())
        raise ConfigError("\n- ".join([f"{file} is not a valid config:", *faults])) from None


def _blanks(table: dict[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _blanks(value))
        elif value == BLANK:
            yield key


def _resolve_paths(table: dict[str, Any], start: Path) -> None:
    for key, value in table.items():
        if isinstance(value, dict) and key != "filter":
            _resolve_paths(value, start)
        elif key in ("path", "output") and isinstance(value, str) and value and "://" not in value:
            table[key] = str((start / Path(value).expanduser()).resolve())


def _describe(fault: Mapping[str, Any]) -> str:
    """Never repeats a value, which may be a password."""
    plain = {"extra_forbidden": "unknown key", "missing": "this key is required"}
    message = plain.get(fault["type"], fault["msg"].removeprefix("Value error, "))
    return f"{'.'.join(map(str, fault['loc']))}: {message}" if fault["loc"] else message


def _repeated(values: Iterable[Any]) -> list[Any]:
    return [value for value, count in Counter(values).items() if count > 1]
