"""The sections that say where the input tables are and what their columns mean."""

from pydantic import Field

from disco.config.section import Section

Dose = float | tuple[float, ...]


class Exposures(Section):
    path: str
    treatment: str | tuple[str, ...]
    control: str | Dose
    outcome: str
    user_id: str | None = None
    time: str | None = None
    propensity: str | None = None
    outcome_window_days: float | None = Field(default=None, gt=0)


class Users(Section):
    path: str
    time: str | None = None
    eligible: str | None = None
