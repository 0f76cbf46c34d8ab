"""The sections that say how scores become decisions."""

from collections.abc import Collection, Iterator, Sequence
from typing import Self

from pydantic import Field, NonNegativeFloat, model_validator

from disco.config.section import Section
from disco.config.tables import CONTROL, Exposures
from disco.data.labels import label_of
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
        if not self.cost and not self.withdrawn:
            raise ValueError("cost names no offer")
        return self

    def faults(self, exposures: Exposures, offers: Collection[str] | None) -> Iterator[str]:
        """What the rest of the config shows to be wrong, without the data. `offers` are those of [offers]."""
        control = CONTROL if offers else label_of(exposures.control_label)
        binary_outcome = exposures.events is None or exposures.events.measure == "any"
        return self._faults((control, *(offers or self.cost.keys() - {control})), binary_outcome)

    def check(self, arms: Sequence[str], *, binary_outcome: bool, uncompared: Collection[str] = ()) -> None:
        """Refuses a budget that does not fit the data, whose `arms` start with the control.

        `uncompared` arms are in the logs, but cannot be scored. They may have a cost, and need none.
        """
        arms = (*arms, *(arm for arm in uncompared if arm in self.cost))
        if faults := list(self._faults(arms, binary_outcome)):
            raise ConfigError("\n".join(faults))

    def _faults(self, arms: Sequence[str], binary_outcome: bool) -> Iterator[str]:
        control, *offers = arms
        if self.cost.get(control):
            yield f"budget.cost: the control, {control!r}, cannot have a cost."
        if unknown := [label for label in self.cost if label not in (*arms, *self.withdrawn)]:
            yield f"budget.cost names {unknown}, but the offers are {offers}."
        if unpriced := [offer for offer in offers if offer not in (*self.cost, *self.withdrawn)]:
            yield f"budget.cost has no cost for {unpriced}. Give one, or list the offer in budget.withdrawn."
        if self.paid_on_outcome and not binary_outcome:
            yield "budget.paid_on_outcome needs an outcome of 0 or 1. Give average costs instead."

    def affordable(self) -> Self:
        """Withdraws the offers that nobody can be given, unless that leaves none to measure."""
        offers = [offer for offer in self.cost if offer not in self.withdrawn]
        dear = [o for o in offers if self.cost[o] > self.total and o not in self.paid_on_outcome]
        return self if dear == offers else self.model_copy(update={"withdrawn": (*self.withdrawn, *dear)})


class Promotion(Section):
    max_age_days: float = Field(default=14, ge=0)
