"""The sections that say how scores become decisions."""

import re
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from typing import Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from disco.config.section import Section
from disco.config.tables import CONTROL, Exposures
from disco.data.columns import suffixes
from disco.data.labels import label_of
from disco.errors import ConfigError
from disco.limits import MAX_CAPPED_OFFERS, MAX_GROUPS, MAX_GUARDRAILS

SIMILAR = 0.8  # by difflib's ratio: one letter in five may differ


class Budget(Section):
    total: float = Field(ge=0)
    cost: dict[str, NonNegativeFloat] = Field(default_factory=dict)  # a learned cost takes a price's place
    paid_on_outcome: tuple[str, ...] = ()  # offers that cost nothing unless the outcome occurs
    withdrawn: tuple[str, ...] = ()  # offers in the logs that are no longer given
    explore: float = Field(default=0.05, ge=0, le=1)
    cooldown_days: float | None = Field(default=None, ge=0, le=36_500)  # by default the outcome window
    min_return: NonNegativeFloat | None = None  # the least gain that a unit of cost must buy
    max_users: dict[str, NonNegativeInt] = Field(default_factory=dict, max_length=MAX_CAPPED_OFFERS)
    by: str | None = Field(default=None, min_length=1)  # the column whose values `totals` names
    totals: dict[str, NonNegativeFloat] = Field(default_factory=dict, max_length=MAX_GROUPS)
    guardrails: dict[str, float] = Field(default_factory=dict, max_length=MAX_GUARDRAILS)

    @model_validator(mode="after")
    def _lists_agree_with_costs(self) -> Self:
        if unpriced := [offer for offer in self.paid_on_outcome if offer not in self.cost]:
            raise ValueError(f"paid_on_outcome names {unpriced}, which have no cost")
        if bool(self.by) != bool(self.totals):
            raise ValueError("`by` and `totals` go together")
        if len(set(map(group_key, self.totals))) < len(self.totals):
            raise ValueError("totals names a group twice, in spellings that differ only in case or spacing")
        return self

    def faults(self, exposures: Exposures, offers: Collection[str] | None) -> Iterator[str]:
        """What the rest of the config shows to be wrong, without the data. `offers` are those of [offers]."""
        control = CONTROL if offers else label_of(exposures.control_label)
        binary_outcome = exposures.events is None or exposures.events.measure == "any"
        if not (self.cost or self.withdrawn or exposures.cost):
            yield "budget.cost names no offer. Give each a price, or name a column as exposures.cost."
        if self.paid_on_outcome and exposures.cost:
            yield "budget.paid_on_outcome is not needed with exposures.cost, which says what was paid."
        if self.paid_on_outcome and exposures.sign < 0:
            yield "budget.paid_on_outcome would pay for an outcome that is to be lowered. Use exposures.cost."
        if self.cooldown_days and not exposures.user_id:
            yield "budget.cooldown_days needs exposures.user_id, to know a user again."
        if offers and (
            unknown := [label for label in self.cost if label not in (control, *offers, *self.withdrawn)]
        ):
            yield f"budget.cost names {unknown}, but the offers are {list(offers)}."
        yield from self._faults(
            control, [] if exposures.cost else self.unpriced(offers or ()), binary_outcome
        )
        yield from self._cap_faults(offers) if offers else ()

    def check(
        self, arms: Sequence[str], *, binary_outcome: bool, running: bool = False, learned_cost: bool = False
    ) -> None:
        """Refuses a budget that does not fit the data, whose `arms` start with the control.

        A cost may name an offer that has no data yet. Once the nights are `running`, an offer that loses its
        cost is withdrawn, unless a new name looks like a misspelling of it.
        """
        control, *offers = arms
        new = [label for label in self.cost if label not in (*arms, *self.withdrawn)]
        unpriced = self.unpriced(offers)
        misspelt = [label for label in new if get_close_matches(label, unpriced, cutoff=SIMILAR)]
        misspelt += [label for label in new if label not in misspelt and _same_column(label, arms)]
        faults = [f"budget.cost names {misspelt}, but the offers are {offers}."] if misspelt else []
        faults += self._faults(
            control, [] if learned_cost or (running and not misspelt) else unpriced, binary_outcome
        )
        faults += self._cap_faults(offers, running)
        # With list prices, the offer that was meant has no price and so is found above.
        strays = [label for label in self.withdrawn if label not in offers and resembles(label, unpriced)]
        if learned_cost and strays and not running:
            faults.append(f"budget.withdrawn names {strays}, but the offers are {offers}.")
        if faults:
            raise ConfigError("\n".join(faults))

    def check_groups(self, labels: Collection[str]) -> None:
        """A total for a misspelt group would limit nobody. One group may well have no users tonight."""
        named, present = set(map(group_key, self.totals)), set(map(group_key, labels))
        absent = [name for name in self.totals if group_key(name) not in present]
        others = sorted(label for label in labels if group_key(label) not in named)
        meant = []
        for name in absent:
            # Codes such as "store 12" and "store 13" are two groups, but "02" and "zone 2" may be one.
            same_numbers = [label for label in others if _numbers(label) == _numbers(name)]
            meant += same_numbers if _numbers(name) else resembles(name, same_numbers)
        if meant or not named & present:
            raise ConfigError(
                f"budget.totals names {absent}, which no user has in column {self.by!r}. "
                f"Its values include {(meant or others)[:5]}."
            )

    def unpriced(self, offers: Collection[str]) -> list[str]:
        return [offer for offer in offers if offer not in (*self.cost, *self.withdrawn)]

    def _cap_faults(self, offers: Collection[str], running: bool = False) -> Iterator[str]:
        """An offer may leave the logs while the nights are `running`. Its cap then does no harm."""
        uncapped = [offer for offer in offers if offer not in self.max_users]
        unknown = [label for label in self.max_users if label not in (*offers, *self.cost, *self.withdrawn)]
        if strays := [label for label in unknown if not running or resembles(label, uncapped)]:
            yield f"budget.max_users names {strays}, but the offers are {list(offers)}."

    def _faults(self, control: str, unpriced: Sequence[str], binary_outcome: bool) -> Iterator[str]:
        if self.cost.get(control):
            yield f"budget.cost: the control, {control!r}, cannot have a cost."
        if unpriced:
            yield f"budget.cost has no cost for {unpriced}. Give one, or list the offer in budget.withdrawn."
        if self.paid_on_outcome and not binary_outcome:
            yield "budget.paid_on_outcome needs an outcome of 0 or 1. Give average costs instead."

    def affordable(self) -> Self:
        """Withdraws the offers that nobody can be given, unless that leaves none to measure."""
        offers = [offer for offer in self.cost if offer not in self.withdrawn]
        dear = [o for o in offers if self.cost[o] > self.total and o not in self.paid_on_outcome]
        return self if dear == offers else self.model_copy(update={"withdrawn": (*self.withdrawn, *dear)})


def group_key(label: str) -> str:
    """Groups are the same whatever their case and spacing, and 1.0 is 1."""
    return " ".join(label.casefold().split()).removesuffix(".0")


def resembles(label: str, others: Collection[str]) -> list[str]:
    """Those of the others that the label may be a misspelling of."""
    keys = {group_key(other): other for other in others}
    return [keys[key] for key in get_close_matches(group_key(label), keys, cutoff=SIMILAR)]


def _numbers(label: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", group_key(label))]


def _same_column(label: str, arms: Sequence[str]) -> bool:
    """Whether the label differs from one of the arms only in case and spacing."""
    names = suffixes([*arms, label])
    return names.pop(label) in names.values()


class Promotion(Section):
    max_age_days: float = Field(default=14, ge=0)
