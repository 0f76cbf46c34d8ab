"""Turns a batch of `scores` into a batch of `assignments`."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Self

import numpy as np
import pyarrow as pa

from disco.allocation.exploration import Exploration
from disco.allocation.limits import Candidates, Limits, hash_ids
from disco.allocation.plan import Plan
from disco.allocation.price_list import PriceList
from disco.allocation.reasons import NoOffer, must_wait, passed_over
from disco.config import Config
from disco.data.columns import published_sides, suffixes
from disco.data.lists import PUBLISHED_AS
from disco.data.periods import compared_rows
from disco.data.profile import Treatment

CARRIED = ("user_id", "model_version", "as_of")
GROUP = "group"  # in `scores` and `assignments`, if the budget has `by`

# An offer that was launched after the others competes once it has either of these.
MEASURED_ROWS, MEASURED_SHARE = 200, 0.1  # the share is of the control's rows


@dataclass(frozen=True)
class Assigner:
    config: Config
    price_list: PriceList
    limits: Limits
    exploration: Exploration
    suffixes: Mapping[str, str]  # of the columns of `scores`, for each arm that has them
    doses: Mapping[str, np.ndarray]  # by column, for each arm on offer
    prefix: str  # of the scores that spend the budget
    cost_factors: Mapping[str, float] = field(default_factory=dict)  # by offer: they correct learned costs

    @classmethod
    def of(
        cls,
        treatment: Treatment,
        config: Config,
        as_of: date,
        present: Collection[str],
        personal: bool = False,
    ) -> Self:
        """`treatment` is that of the model that scored, and `present` holds the columns of its `scores`."""
        budget = config.budget
        assert budget, "only a config with a budget allocates"
        doses = dict(zip(treatment.arms, treatment.offers, strict=False))
        wanted = {label: config.doses[label] for label in config.offers or ()}
        names = suffixes(treatment.arms)
        scored = {
            arm: name for arm, name in names.items() if wanted.get(arm, doses.get(arm)) == doses.get(arm)
        }
        unknown = sorted(budget.cost.keys() - {*scored, *config.control_spellings})
        learned = [arm for arm, name in scored.items() if config.exposures.cost and f"cost_{name}" in present]
        price_list = PriceList.of([*scored, *unknown], budget, learned)
        # An offer whose effect on a guardrail is not known cannot be held to it.
        stems = published_sides(None, config.guardrails)
        unknown += [
            arm for arm, name in scored.items() if any(f"{stem}_{name}" not in present for stem in stems)
        ]
        new = np.isin(price_list.arms, [*unknown, *_barely_measured(treatment)])
        given = np.array([(doses | wanted).get(arm, ()) for arm in price_list.arms]).T
        salt = int.from_bytes(hashlib.sha256(f"{config.name} {as_of}".encode()).digest()[:8])
        return cls(
            config=config,
            price_list=price_list,
            limits=Limits.of(budget, price_list.arms),
            exploration=Exploration(
                budget.explore, new, np.where(price_list.learned, np.nan, price_list.prices), salt
            ),
            suffixes=scored,
            doses=dict(zip(treatment.columns, given, strict=False)),
            prefix="personal_" if personal else "",
        )

    def columns(self, present: Collection[str]) -> list[str]:
        """Those that `candidates` reads, of the columns `present` in `scores`."""
        stems = ["outcome", "uplift", *published_sides(self.config.exposures.cost, self.config.guardrails)]
        names = [f"{self.prefix}{stem}_{suffix}" for stem in stems for suffix in self.suffixes.values()]
        names += [f"comparable_{suffix}" for suffix in self.suffixes.values()]
        return [
            name for name in ("user_id", "eligible", GROUP, *PUBLISHED_AS.values(), *names) if name in present
        ]

    def candidates(self, scores: pa.Table) -> Candidates:
        """An offer without scores is expected to change nothing, and to cost its full price."""

        def added(stem: str) -> np.ndarray:
            control = self._by_arm(scores, self.prefix + stem, 0)[:, :1]
            return np.asarray(self._by_arm(scores, self.prefix + stem, control) - control)

        outcomes = self._by_arm(scores, f"{self.prefix}outcome", 1)
        factors = [self.cost_factors.get(arm, 1) for arm in self.price_list.arms]
        guardrails = [*map(added, published_sides(None, self.limits.guardrails))]
        return Candidates(
            user_hash=hash_ids(scores["user_id"].to_numpy()),
            free=~np.any([*self._not_free(scores).values()], axis=0),
            group=self.groups(scores),
            gains=self.config.exposures.sign * self._by_arm(scores, f"{self.prefix}uplift", 0) + 0.0,
            costs=self.price_list.costs(outcomes, added("cost") * factors),
            guardrails=np.stack(guardrails, axis=2) if guardrails else np.empty((*outcomes.shape, 0)),
            comparable=(self._by_arm(scores, "comparable", 1) == 1) & ~self.exploration.new,
        )

    def assign(self, plan: Plan, scores: pa.Table) -> pa.Table:
        users = self.candidates(scores)
        chosen, draws = plan.choose(users), plan.draw(users)
        arm, explored = draws.given(chosen), draws.explored(chosen)
        given = np.arange(len(arm)), arm
        reasons = self._not_free(scores) | {
            NoOffer.EXPLORED: explored,
            NoOffer.HELD_BACK: chosen > 0,
            NoOffer.ON_HOLD: np.full(len(arm), not plan.lists),
        }
        reasons |= passed_over(plan, users)
        reason = pa.array(np.argmax([*reasons.values()], axis=0), mask=arm > 0)
        baseline = scores[f"{self.prefix}outcome_{self.suffixes[self.price_list.arms[0]]}"].cast(pa.float64())
        return pa.table(
            {name: scores[name] for name in CARRIED}
            | {"arm": pa.array(self.price_list.arms).take(arm)}
            | {"propensity": plan.exploration.propensity(draws, chosen, users.group)}
            | {"expected_gain": users.gains[given], "expected_cost": users.costs[given]}
            | dict(zip(self.guardrail_columns, users.guardrails[given].T, strict=True))
            | {"expected_baseline": baseline, "explored": explored, "eligible": _marked(scores, "eligible")}
            | {"reason": pa.array(map(str, reasons), pa.string()).take(reason)}
            | ({GROUP: scores[GROUP]} if self.config.group_column else {})
            | {column: doses[arm] for column, doses in self.doses.items()}
        )

    def groups(self, table: pa.Table) -> np.ndarray:
        return self.limits.groups_of(table[GROUP] if self.config.group_column else pa.nulls(len(table)))

    @property
    def guardrail_columns(self) -> list[str]:
        return [f"expected_{stem}" for stem in published_sides(None, self.limits.guardrails)]

    def _by_arm(self, scores: pa.Table, stem: str, absent: np.ndarray | float) -> np.ndarray:
        """(users, arms on the price list), in columns: NumPy is slow along rows as short as these."""
        values = np.full((len(scores), len(self.price_list.arms)), absent, np.float64, order="F")
        for place, arm in enumerate(self.price_list.arms):
            if arm in self.suffixes and (name := f"{stem}_{self.suffixes[arm]}") in scores.column_names:
                values[:, place] = scores[name].to_numpy()
        return values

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
