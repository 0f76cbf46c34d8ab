"""The sections that say how scores become decisions."""

from pydantic import Field

from disco.config.section import Section


class Budget(Section):
    total: float = Field(ge=0)
    cost: dict[str, float]
    explore: float = Field(default=0.05, ge=0, le=1)


class Promotion(Section):
    max_age_days: float = Field(default=14, ge=0)
