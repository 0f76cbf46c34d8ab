"""The sections that say how scores become decisions."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field, NonNegativeFloat, model_validator

from disco.config.section import Section
from disco.errors import ConfigError


class Budget(Section):
    total: float = Field(ge=0)
    cost: dict[str, NonNegativeFloat]
    paid_on_outcome: tuple[str, ...] = ()  # offers that cost nothing unless the outcome occurs
    withdrawn: tuple[str, ...] = ()  # offers in the logs that are no longer given
    explore: float = Field(default=0.05, ge=0, le=1)

    @model_validator(mode="after")
    def _lists_agree_with_costs(self) -> Self:
        if unpriced := [offer for offer in self.paid_on_outcome if offer not in self.cost]:
            raise ValueError(f"paid_on_outcome names {unpriced}, which have no cost")
        return self

    def check(self, arms: Sequence[str], *, binary_outcome: bool) -> None:
        """Refuses a budget that does not fit the data, whose `arms` start with the control."""
        control, *offers = arms
        if self.cost.get(control):
            raise ConfigError(f"budget.cost: the control, {control!r}, cannot have a cost.")
        if unknown := [label for label in self.cost if label not in (*arms, *self.withdrawn)]:
            raise ConfigError(f"budget.cost names {unknown}, but the offers in the data are {offers}.")
        if unpriced := [offer for offer in offers if offer not in (*self.cost, *self.withdrawn)]:
            raise ConfigError(
                f"budget.cost has no cost for {unpriced}. Give one, or list the offer in budget.withdrawn."
            )
        if self.paid_on_outcome and not binary_outcome:
            raise ConfigError(
                "budget.paid_on_outcome needs an outcome of 0 or 1. Give average costs instead."
            )


class Promotion(Section):
    max_age_days: float = Field(default=14, ge=0)
