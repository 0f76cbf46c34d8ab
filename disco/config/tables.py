"""The sections that say where the input tables are and what their columns mean."""

from typing import Literal, Self

from pydantic import Field, StrictBool, model_validator

from disco.config.section import Section

Dose = float | tuple[float, ...]


class Source(Section):
    """Where a table is, and how to read text that could mean two things."""

    path: str | None = Field(default=None, min_length=1)  # a Parquet or CSV file, or a folder of them
    table: str | None = Field(default=None, min_length=1)  # a name in Spark's catalog
    time_format: str | None = None  # a Spark pattern, such as "dd/MM/yyyy"
    decimal: Literal[".", ","] | None = None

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

    @model_validator(mode="after")
    def _sums_a_value(self) -> Self:
        if (self.measure == "sum") != (self.value is not None):
            raise ValueError('`value` and measure = "sum" go together')
        return self


class Exposures(Source):
    treatment: str | tuple[str, ...]
    control: str | StrictBool | Dose
    outcome: str  # a column, or with `events` the name to give the outcome
    user_id: str | None = None
    time: str | None = None
    propensity: str | None = None
    outcome_window_days: float | None = Field(default=None, gt=0, le=36_500)
    training_window_days: float | None = Field(default=None, gt=0)
    events: Events | None = None

    @property
    def treatment_columns(self) -> tuple[str, ...]:
        return (self.treatment,) if isinstance(self.treatment, str) else self.treatment

    @model_validator(mode="after")
    def _has_what_its_keys_need(self) -> Self:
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
