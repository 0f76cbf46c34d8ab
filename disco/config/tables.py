"""The sections that say where the input tables are and what their columns mean."""

from typing import Literal, Self

from pydantic import Field, StrictBool, field_validator, model_validator

from disco.config.section import Section

Dose = float | tuple[float, ...]
Value = str | StrictBool | int | float

CONTROL = "control"  # the control's label, where the table has none for it


class Condition(Section):
    """What one column must hold for a row to be read."""

    keep: tuple[Value, ...] = ()
    drop: tuple[Value, ...] = ()
    min: float | None = None
    max: float | None = None
    gaps: Literal["keep", "drop"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_a_table(cls, given: object) -> object:
        if not isinstance(given, dict | cls) or not given:
            raise ValueError('give `keep`, `drop`, `min`, `max` or `gaps`, such as { drop = ["cancelled"] }')
        return given

    @field_validator("keep", "drop", mode="before")
    @classmethod
    def _is_a_list(cls, given: object) -> object:
        if given == []:
            raise ValueError("list at least one value")
        return given if isinstance(given, list | tuple) else [given]


class Source(Section):
    """Where a table is, which rows to read, and how to read text that could mean two things."""

    path: str | None = Field(default=None, min_length=1)  # a Parquet or CSV file, or a folder of them
    table: str | None = Field(default=None, min_length=1)  # a name in Spark's catalog
    time_format: str | None = None  # a Spark pattern, such as "dd/MM/yyyy"
    decimal: Literal[".", ","] | None = None
    user_id: str | None = None  # in the users and the events, only if it is not named as in the exposures
    filter: dict[str, Condition] = Field(default_factory=dict)  # by column; a row must meet them all

    @field_validator("filter", mode="before")
    @classmethod
    def _is_not_sql(cls, given: object) -> object:
        if not isinstance(given, dict):
            raise ValueError('give a condition for each column, such as filter.status.drop = ["cancelled"]')
        return given

    @model_validator(mode="after")
    def _has_one_location(self) -> Self:
        if (self.path is None) == (self.table is None):
            raise ValueError("give either `path` (files) or `table` (a name in Spark's catalog)")
        return self


class Events(Source):
    """Orders or visits, from which each exposure's outcome is worked out."""

    time: str
    measure: Literal["any", "count", "sum"] = "any"
    value: str | None = None  # the column to add up
    complete: bool = False  # days with few events or none really had no more

    @model_validator(mode="after")
    def _sums_a_value(self) -> Self:
        if (self.measure == "sum") != (self.value is not None):
            raise ValueError('`value` and measure = "sum" go together')
        return self


class Exposures(Source):
    treatment: str | tuple[str, ...]
    control: str | StrictBool | Dose  # "" if the control's treatment is blank
    outcome: str  # a column, or with `events` the name to give the outcome
    better: Literal["higher", "lower"] | None = None  # higher, with a warning if the data suggests otherwise
    cost: str | None = Field(default=None, min_length=1)  # a column here, or one of the events to add up
    time: str | None = None
    propensity: str | None = None
    random: bool | str = True  # or a column that marks the rows assigned at random
    outcome_window_days: float | None = Field(default=None, gt=0, le=36_500)
    training_window_days: float | None = Field(default=None, gt=0)
    events: Events | None = None

    @property
    def sign(self) -> int:
        """Turns a change in the outcome into a gain."""
        return -1 if self.better == "lower" else 1

    @property
    def control_label(self) -> str | bool | Dose:
        return CONTROL if self.control == "" else self.control

    @property
    def treatment_columns(self) -> tuple[str, ...]:
        return (self.treatment,) if isinstance(self.treatment, str) else self.treatment

    @property
    def random_column(self) -> str | None:
        return self.random if isinstance(self.random, str) else None

    @field_validator("random", mode="before")
    @classmethod
    def _is_a_flag_or_a_column(cls, given: object) -> object:
        if not isinstance(given, bool | str) or given in ("", "true", "false"):
            raise ValueError("give true or false, without quotes, or the name of a column")
        return given

    @model_validator(mode="after")
    def _has_what_its_keys_need(self) -> Self:
        if not (self.outcome and all(self.treatment_columns)):
            raise ValueError("fill in `treatment` and `outcome`, which cannot be empty")
        needs = {
            "table": ("user_id",),
            "outcome_window_days": ("time",),
            "training_window_days": ("time",),
            "events": ("user_id", "time", "outcome_window_days"),
        }
        for key, needed in needs.items():
            if getattr(self, key) and (absent := [name for name in needed if not getattr(self, name)]):
                raise ValueError(f"`{key}` needs {' and '.join(f'`{name}`' for name in absent)}")
        if self.training_window_days and self.training_window_days <= (self.outcome_window_days or 0):
            raise ValueError("`training_window_days` must be longer than `outcome_window_days`")
        return self
