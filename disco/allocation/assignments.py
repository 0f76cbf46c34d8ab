"""Turns a batch of `scores` into a batch of `assignments`."""

import hashlib
from collections.abc import Collection
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

from disco.allocation.convex_hull import PriceList
from disco.allocation.exploration import Exploration
from disco.allocation.knapsack import Candidates, PassTotals, Plan
from disco.allocation.reasons import NoOffer, must_wait
from disco.allocation.totals import Allocation, Given
from disco.config import Config
from disco.data.columns import suffixes
from disco.data.lists import PUBLISHED_AS
from disco.data.periods import compared_rows
from disco.data.profile import Treatment

CARRIED = ("user_id", "model_version", "as_of")
TALLIED = ("arm", "expected_gain", "expected_cost", "explored", "eligible", "reason")

# An offer that was launched after the others competes once it has either of these.
MEASURED_ROWS, MEASURED_SHARE = 200, 0.1  # the share is of the control's rows


class Assigner:
    def __init__(self, treatment: Treatment, config: Config, as_of: date, *, personal: bool = False) -> None:
        """`treatment` is that of the model that scored, whose offers may be older than the config's."""
        assert config.budget, "only a config with a budget allocates"
        self.config, self.budget = config, config.budget
        self.prefix = "personal_" if personal else ""  # of the scores that spend the budget
        doses = dict(zip(treatment.arms, treatment.offers, strict=False))
        wanted = {label: config.doses[label] for label in config.offers or ()}
        scored = [arm for arm in treatment.arms if wanted.get(arm, doses.get(arm)) == doses.get(arm)]
        unknown = sorted(self.budget.cost.keys() - {*scored, *config.control_spellings})
        self.price_list = PriceList.of([*scored, *unknown], self.budget)
        arms = self.price_list.arms
        given = np.array([(doses | wanted).get(arm, ()) for arm in arms]).T
        self.doses = dict(zip(treatment.columns, given, strict=False))  # by column, for each arm on offer
        # Of the columns of `scores`, for each arm that has them.
        self.suffixes = {arm: name for arm, name in suffixes(treatment.arms).items() if arm in scored}
        self.new = np.isin(arms, [*unknown, *_barely_measured(treatment)])
        salt = int.from_bytes(hashlib.sha256(f"{config.name} {as_of}".encode()).digest()[:8])
        exploration = Exploration.of(self.price_list, self.new, self.budget.explore, self.budget.total, salt)
        self.opening_plan = Plan(self.price_list, exploration, self.budget.total)

    def columns(self, present: Collection[str]) -> list[str]:
        """Those that a scan reads, of the columns `present` in `scores`."""
        control = self.suffixes[self.price_list.arms[0]]
        names, marks = ["user_id", f"{self.prefix}outcome_{control}"], ["eligible", *PUBLISHED_AS.values()]
        for position, suffix in self._scored_offers().items():
            names.append(f"{self.prefix}uplift_{suffix}")
            names += [f"{self.prefix}outcome_{suffix}"] if self.price_list.on_outcome[position] else []
            marks.append(f"comparable_{suffix}")
        return [*names, *(name for name in marks if name in present)]

    def scan(self, plan: Plan, scores: pa.Table) -> PassTotals:
        return plan.scan(self._candidates(scores))

    def assign(self, plan: Plan, scores: pa.Table) -> pa.Table:
        users = self._candidates(scores)
        chosen, draws = plan.choose(users), plan.draw(users)
        arm, explored = draws.given(chosen), draws.explored(chosen)
        given = np.arange(len(arm)), arm
        reasons = self._not_free(scores) | {
            NoOffer.EXPLORED: explored,
            NoOffer.HELD_BACK: chosen > 0,
            NoOffer.ON_HOLD: np.full(len(arm), not plan.rounds),
            NoOffer.NO_GAIN: ~((users.gains > 0) & users.comparable).any(axis=1),
            NoOffer.BUDGET: np.ones(len(arm), bool),
        }
        reason = pa.array(np.argmax([*reasons.values()], axis=0), mask=arm > 0)
        baseline = scores[f"{self.prefix}outcome_{self.suffixes[self.price_list.arms[0]]}"].cast(pa.float64())
        return pa.table(
            {name: scores[name] for name in CARRIED}
            | {"arm": pa.array(self.price_list.arms).take(arm)}
            | {"propensity": plan.exploration.propensity(draws, chosen)}
            | {"expected_gain": users.gains[given], "expected_cost": users.costs[given]}
            | {"expected_baseline": baseline, "explored": explored, "eligible": _marked(scores, "eligible")}
            | {"reason": pa.array(map(str, reasons), pa.string()).take(reason)}
            | {column: doses[arm] for column, doses in self.doses.items()}
        )

    def tally(self, assignments: pa.Table) -> pd.DataFrame:
        """Sums that add up across batches, for `conclude`."""
        frame = assignments.select(TALLIED).to_pandas().assign(users=1)
        reason = frame.pop("reason")
        frame["waiting"] = reason.isin([NoOffer.COOLDOWN, NoOffer.WINDOW_OPEN])
        frame["held_back"] = reason.isin([NoOffer.HELD_BACK])
        cells = pd.MultiIndex.from_product([self.price_list.arms, [False, True]], names=["arm", "explored"])
        return pd.DataFrame(frame.groupby(["arm", "explored"]).sum().reindex(cells, fill_value=0))

    def conclude(self, plan: Plan, tally: pd.DataFrame) -> Allocation:
        def given(rows: np.ndarray) -> Given:
            sums = tally[rows].sum()
            return Given(users=int(sums["users"]), spend=sums["expected_cost"], gain=sums["expected_gain"])

        arm, explored = (tally.index.get_level_values(name).to_numpy() for name in ("arm", "explored"))
        return Allocation(
            **given(np.ones(len(tally), bool)).model_dump(),
            **{name: int(tally[name].sum()) for name in ("eligible", "waiting", "held_back")},
            total=self.budget.total,
            personal=bool(self.prefix),
            following=(1 - plan.exploration.listed) * (1 - plan.exploration.hold_back),
            explored=given(explored),
            arms={label: given(arm == label) for label in self.price_list.arms},
            unscored=tuple(np.compress(self.new, self.price_list.arms)),
        )

    def _scored_offers(self) -> dict[int, str]:
        """Their suffixes, by their position on the price list."""
        arms = enumerate(self.price_list.arms)
        return {position: self.suffixes[arm] for position, arm in arms if position and arm in self.suffixes}

    def _candidates(self, scores: pa.Table) -> Candidates:
        """An offer without scores is expected to gain nothing, and to cost its full price."""
        gains = np.zeros((len(scores), len(self.price_list.arms)))
        outcomes, comparable = np.ones(gains.shape), np.tile(~self.new, (len(scores), 1))
        for position, suffix in self._scored_offers().items():
            gains[:, position] = scores[f"{self.prefix}uplift_{suffix}"].to_numpy()
            comparable[:, position] &= _marked(scores, f"comparable_{suffix}")
            if self.price_list.on_outcome[position]:
                outcomes[:, position] = scores[f"{self.prefix}outcome_{suffix}"].to_numpy()
        return Candidates(
            user_hash=pd.util.hash_array(scores["user_id"].to_numpy(), categorize=False),
            free=~np.any([*self._not_free(scores).values()], axis=0),
            gains=gains,
            costs=self.price_list.costs(outcomes),
            comparable=comparable,
        )

    def _not_free(self, scores: pa.Table) -> dict[NoOffer, np.ndarray]:
        never = np.full(len(scores), np.nan)
        since = (
            scores[name].to_numpy() if name in scores.column_names else never
            for name in PUBLISHED_AS.values()
        )
        return {NoOffer.INELIGIBLE: ~_marked(scores, "eligible")} | must_wait(self.config, *since)


def _barely_measured(treatment: Treatment) -> list[str]:
    """On so few rows, an offer's score mostly repeats those of the other offers."""
    if not treatment.periods or treatment.doses:
        return []
    control, *offers = treatment.arms
    rows = compared_rows(treatment.periods, beside=control)
    enough = min(MEASURED_ROWS, MEASURED_SHARE * rows.get(control, 0))
    first = next((period.rows for period in treatment.periods if period.rows), {})
    return [offer for offer in offers if offer not in first and rows.get(offer, 0) < enough]


def _marked(scores: pa.Table, name: str) -> np.ndarray:
    """A true-or-false column, which is true for everyone if it is absent."""
    if name not in scores.column_names:
        return np.ones(len(scores), bool)
    return np.asarray(scores[name].fill_null(False).to_numpy())
