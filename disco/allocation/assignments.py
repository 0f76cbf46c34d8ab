"""Turns a batch of `scores` into a batch of `assignments`."""

import hashlib
from collections.abc import Collection
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

from disco.allocation.convex_hull import PriceList
from disco.allocation.knapsack import Candidates, PassTotals, Plan
from disco.allocation.totals import Allocation, Given
from disco.config import Config
from disco.data.columns import suffixes
from disco.data.profile import Treatment

CARRIED = ("user_id", "model_version", "as_of")
TALLIED = ("arm", "expected_gain", "expected_cost", "explored", "eligible")


class Assigner:
    def __init__(self, treatment: Treatment, config: Config, as_of: date) -> None:
        """`treatment` is that of the model that scored, whose offers may be older than the config's."""
        assert config.budget, "only a config with a budget allocates"
        doses = dict(zip(treatment.arms, treatment.offers, strict=False))
        wanted = {label: config.doses[label] for label in config.offers or ()}
        current = [arm for arm in treatment.arms if wanted.get(arm, doses.get(arm)) == doses.get(arm)]
        self.budget, self.price_list = config.budget, PriceList.of(current, config.budget)
        given = np.array([doses.get(arm, ()) for arm in self.price_list.arms]).T
        self.doses = dict(zip(treatment.columns, given, strict=False))  # by column, for each arm on offer
        self.suffixes = suffixes(treatment.arms)  # of the columns of `scores`, by arm
        salt = int.from_bytes(hashlib.sha256(f"{config.name} {as_of}".encode()).digest()[:8])
        self.opening_plan = Plan(self.price_list, self.budget.explore, salt, self.budget.total)

    def columns(self, present: Collection[str]) -> list[str]:
        """Those that a scan reads, of the columns `present` in `scores`."""
        paid_on_outcome = np.compress(self.price_list.on_outcome, self.price_list.arms)
        outcomes = [f"outcome_{self.suffixes[offer]}" for offer in paid_on_outcome]
        uplifts = [f"uplift_{self.suffixes[offer]}" for offer in self.price_list.arms[1:]]
        marks = ["eligible", *(f"comparable_{self.suffixes[offer]}" for offer in self.price_list.arms[1:])]
        return ["user_id", *outcomes, *uplifts, *(name for name in marks if name in present)]

    def scan(self, plan: Plan, scores: pa.Table) -> PassTotals:
        return plan.scan(self._candidates(scores))

    def assign(self, plan: Plan, scores: pa.Table) -> pa.Table:
        users = self._candidates(scores)
        arm, propensity, explored = plan.assign(users)
        given = np.arange(len(arm)), arm
        return pa.table(
            {name: scores[name] for name in CARRIED}
            | {"arm": pa.array(self.price_list.arms).take(arm), "propensity": propensity}
            | {"expected_gain": users.gains[given], "expected_cost": users.costs[given]}
            | {"explored": explored, "eligible": users.eligible}
            | {column: doses[arm] for column, doses in self.doses.items()}
        )

    def tally(self, assignments: pa.Table) -> pd.DataFrame:
        """Sums that add up across batches, for `conclude`."""
        frame = assignments.select(TALLIED).to_pandas().assign(users=1)
        cells = pd.MultiIndex.from_product([self.price_list.arms, [False, True]], names=["arm", "explored"])
        return pd.DataFrame(frame.groupby(["arm", "explored"]).sum().reindex(cells, fill_value=0))

    def conclude(self, plan: Plan, tally: pd.DataFrame) -> Allocation:
        def given(rows: np.ndarray) -> Given:
            sums = tally[rows].sum()
            return Given(users=int(sums["users"]), spend=sums["expected_cost"], gain=sums["expected_gain"])

        arm, explored = (tally.index.get_level_values(name).to_numpy() for name in ("arm", "explored"))
        return Allocation(
            **given(np.ones(len(tally), bool)).model_dump(),
            total=self.budget.total,
            eligible=int(tally["eligible"].sum()),
            explore=plan.explore,
            explored=given(explored),
            arms={label: given(arm == label) for label in self.price_list.arms},
            unscored=tuple(sorted({*self.budget.cost} - {*self.price_list.arms, *self.budget.withdrawn})),
        )

    def _candidates(self, scores: pa.Table) -> Candidates:
        gains, outcomes = np.zeros((2, len(scores), len(self.price_list.arms)))
        comparable = np.ones(gains.shape, bool)
        for position, offer in enumerate(self.price_list.arms[1:], start=1):
            gains[:, position] = scores[f"uplift_{self.suffixes[offer]}"].to_numpy()
            comparable[:, position] = _marked(scores, f"comparable_{self.suffixes[offer]}")
            if self.price_list.on_outcome[position]:
                outcomes[:, position] = scores[f"outcome_{self.suffixes[offer]}"].to_numpy()
        return Candidates(
            user_hash=pd.util.hash_array(scores["user_id"].to_numpy(), categorize=False),
            eligible=_marked(scores, "eligible"),
            gains=gains,
            costs=self.price_list.costs(outcomes),
            comparable=comparable,
        )


def _marked(scores: pa.Table, name: str) -> np.ndarray:
    """A true-or-false column, which is true for everyone if it is absent."""
    if name not in scores.column_names:
        return np.ones(len(scores), bool)
    return np.asarray(scores[name].fill_null(False).to_numpy())
