"""Adds up `assignments`, a batch at a time."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from disco.allocation.assignments import GROUP, Assigner
from disco.allocation.plan import Plan
from disco.allocation.reasons import NoOffer
from disco.allocation.totals import Allocation, Given, Limit

SUMMED = ["arm", "explored", "expected_gain", "expected_cost", "eligible"]
COUNTED = {
    "waiting": [NoOffer.COOLDOWN, NoOffer.WINDOW_OPEN],
    "held_back": [NoOffer.HELD_BACK],
    "short_of_return": [NoOffer.MIN_RETURN],
}


@dataclass(frozen=True)
class Tally:
    by_arm: pd.DataFrame
    used: np.ndarray  # of each limit
    members: np.ndarray  # of each group

    @staticmethod
    def columns(assigner: Assigner) -> list[str]:
        """Those that `of` reads."""
        return [
            *SUMMED,
            "reason",
            *assigner.guardrail_columns,
            *([GROUP] if assigner.config.group_column else []),
        ]

    @classmethod
    def of(cls, assigner: Assigner, assignments: pa.Table) -> Self:
        limits, arms = assigner.limits, assigner.price_list.arms
        frame = assignments.select(SUMMED).to_pandas()
        reason, cost = assignments["reason"].to_pandas(), frame["expected_cost"]
        frame = frame.assign(users=1, **{name: reason.isin(reasons) for name, reasons in COUNTED.items()})
        cells = pd.MultiIndex.from_product([arms, [False, True]], names=["arm", "explored"])
        groups = assigner.groups(assignments)
        usage = [cost, *(assignments[name] for name in assigner.guardrail_columns)]
        usage += [*(frame["arm"] == arms[arm] for arm in limits.capped), cost]
        return cls(
            by_arm=pd.DataFrame(frame.groupby(["arm", "explored"]).sum().reindex(cells, fill_value=0)),
            used=limits.add_up(np.column_stack(usage), groups),
            members=np.bincount(groups, minlength=limits.groups),
        )

    def __add__(self, other: Tally) -> Tally:
        return Tally(self.by_arm + other.by_arm, self.used + other.used, self.members + other.members)

    def conclude(self, assigner: Assigner, plan: Plan) -> Allocation:
        limits, arms = assigner.limits, assigner.price_list.arms
        arm, explored = (self.by_arm.index.get_level_values(name).to_numpy() for name in ("arm", "explored"))
        # The plan's prices weigh a whole gain against the usage of only those who follow the policy.
        prices = plan.prices * plan.exploration.following
        each_limit = zip(limits.kinds, limits.names, limits.amounts[:-1], self.used, prices, strict=False)
        return Allocation(
            **self._given(np.ones(len(arm), bool)).model_dump(),
            **{name: int(self.by_arm[name].sum()) for name in ("eligible", *COUNTED)},
            total=limits.amounts[0],
            personal=bool(assigner.prefix),
            following=plan.exploration.following,
            explored=self._given(explored),
            arms={label: self._given(arm == label) for label in arms},
            unscored=tuple(np.compress(plan.exploration.new, arms)),
            limits=tuple(
                Limit(kind=kind, name=name, amount=amount, used=used, price=price)
                for kind, name, amount, used, price in each_limit
            ),
            empty_groups=tuple(np.compress(self.members[:-1] == 0, limits.names[limits.shared : -1])),
            min_return=limits.min_return,
            cost_factors=dict(assigner.cost_factors),
        )

    def _given(self, rows: np.ndarray) -> Given:
        sums = self.by_arm[rows].sum()
        return Given(users=int(sums["users"]), spend=sums["expected_cost"], gain=sums["expected_gain"])
