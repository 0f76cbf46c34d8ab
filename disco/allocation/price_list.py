"""The arms that can be given, and what each costs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from disco.config.decisions import Budget


@dataclass(frozen=True)
class PriceList:
    """Arrays have an entry for each arm, the control first."""

    arms: tuple[str, ...]
    prices: np.ndarray
    on_outcome: np.ndarray
    learned: np.ndarray  # the model's cost for each user takes the place of the price

    @classmethod
    def of(cls, arms: Sequence[str], budget: Budget | None, learned: Collection[str] = ()) -> Self:
        """Without a budget every offer costs 1, so that spend is the share of users who get one."""
        control, *offers = arms
        if budget is None:
            budget, learned = Budget(total=0, cost=dict.fromkeys(offers, 1)), ()
        offers = [
            offer for offer in offers if offer in (*budget.cost, *learned) and offer not in budget.withdrawn
        ]
        return cls(
            arms=(control, *offers),
            prices=np.array([0.0, *(budget.cost.get(offer, 0) for offer in offers)]),
            on_outcome=np.array([False, *(offer in budget.paid_on_outcome for offer in offers)]),
            learned=np.array([False, *(offer in learned for offer in offers)]),
        )

    def costs(self, outcomes: np.ndarray, learned: np.ndarray | float = 0) -> np.ndarray:
        """An offer paid on the outcome is also paid to those who would have come anyway."""
        listed = self.prices * np.where(self.on_outcome, outcomes.clip(0, 1), 1)
        return np.where(self.learned, np.maximum(learned, 0), listed)
