"""Evaluates a challenger, and the champion beside it, in one pass over the holdout."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa

from disco.config.decisions import Budget
from disco.data import columns
from disco.data.profile import Profile
from disco.evaluation.assessment import Assessor, Scorer, Sums, shared_arms
from disco.evaluation.layer3 import conclude_layer3, summarise_layer3
from disco.evaluation.records import Assessment, Comparison, Evaluation
from disco.evaluation.tally import GROUPS, Rows, replicates
from disco.metrics.estimate import Estimate

Model = TypeVar("Model", bound=Scorer)


class Evaluator(Generic[Model]):
    """`summarise` each batch of prepared holdout rows, `merge` the results in any order, and `conclude`."""

    def __init__(
        self,
        challenger: Model,
        champion: Model | None,
        *,
        budget: Budget | None,
        sample: pa.Table,
        forecast: Callable[[Model, pa.Table], Mapping[str, np.ndarray]],
        same_split: bool = True,
        same_outcome: bool = True,
        tonight: Profile | None = None,
    ) -> None:
        """`sample` holds some rows' features. `forecast` gives Layer 3 forecasts and their rivals.

        `tonight` describes tonight's training rows, if the challenger did not train on them.
        """
        tonight = tonight or challenger.profile
        self.treatment, self.forecast = tonight.treatment, forecast
        self.models = {"challenger": challenger}
        self.incomparable = (
            why_incomparable(champion.profile, tonight, same_split=same_split, same_outcome=same_outcome)
            if champion
            else None
        )
        if champion and not self.incomparable:
            self.models["champion"] = champion
        # One estimate of the propensities serves both models, so that their rows weigh the same.
        adjuster = challenger if _adjusts(challenger, tonight) else None
        self.assessors = {
            role: Assessor(each, tonight, budget, sample, adjuster) for role, each in self.models.items()
        }

    def summarise(self, table: pa.Table) -> Sums:
        if self.treatment.assignment == "mixed":
            table = table.filter(table[columns.RANDOM])
        if not len(table):
            return {}
        sums: Sums = {}
        rows = {}
        for role, assessor in self.assessors.items():
            model = self.models[role]
            rows[role], broken = assessor.read(table)
            sums[role] = assessor.summarise(table, rows[role], broken)
            sums[role]["layer3"] = summarise_layer3(
                table, model.profile.treatment, partial(self.forecast, model)
            )
        if "champion" in rows:
            sums["paired"] = self._pair(rows["challenger"], rows["champion"])
        return sums

    def conclude(self, sums: Sums) -> Evaluation:
        """Empty `sums` stand for an empty holdout."""
        if not sums:
            empty = Assessment(rows=0)
            champion = empty if "champion" in self.models else None
            return Evaluation(rows=0, challenger=empty, champion=champion, incomparable=self.incomparable)
        found = {
            role: assessor.conclude(sums[role], conclude_layer3(sums[role]["layer3"]))
            for role, assessor in self.assessors.items()
        }
        challenger = found["challenger"]
        return Evaluation(
            rows=challenger.rows,
            challenger=challenger,
            champion=found.get("champion"),
            comparison=self._compare(sums["paired"], challenger.doubly_robust) if "paired" in sums else None,
            incomparable=self.incomparable,
        )

    def _pair(self, challenger: Rows, champion: Rows) -> Sums:
        """With a and b the two uplifts and t the truth, (b - t)^2 - (a - t)^2 = b^2 - a^2 + 2 (a - b) t.

        The truth enters linearly, so the experiment measures the difference without bias.
        """
        sums: Sums = {}
        for position, offer in enumerate(self.assessors["champion"].arms[1:], start=1):
            new = challenger.pair(self.assessors["challenger"].arms.index(offer))
            old = champion.pair(position)
            sums["tally", offer] = new.tally_offer(0, 1, amount=2 * (new.uplift - old.uplift))
            squares = new.importance * (old.uplift**2 - new.uplift**2)
            sums["squares", offer] = np.bincount(new.group, squares, GROUPS)
            sums["rows", offer] = np.bincount(new.group, new.importance, GROUPS)
        return sums | {"rows": np.bincount(challenger.group, minlength=GROUPS)}

    def _compare(self, sums: Sums, robust: bool) -> Comparison:
        offers = self.assessors["champion"].arms[1:]
        present = sums["rows"] > 0
        falls = {}
        for offer in offers:
            gains = sums["tally", offer].measure(robust=robust)
            if gains.effect().known:
                squares, rows = (replicates(sums[name, offer], present) for name in ("squares", "rows"))
                falls[offer] = gains.gain[:, 0] + squares / rows
        new, old = (set(model.profile.treatment.arms[1:]) for model in self.models.values())
        return Comparison(
            offers=tuple(falls),
            improvement=Estimate.from_replicates(np.mean([*falls.values()], axis=0)) if falls else Estimate(),
            same_offers=new == old == set(offers),
        )


def _adjusts(model: Scorer, tonight: Profile) -> bool:
    """Whether tonight's logs are targeted: as declared, or as the model found in logs of the same kind."""
    ours, theirs = tonight.treatment.assignment, model.profile.treatment.assignment
    noticed = ours == theirs == "random" and model.findings.targeted
    return ours == "targeted" or (noticed and not tonight.treatment.doses)  # no dose's chance is estimated


def merge(left: Sums, right: Sums) -> Sums:
    merged = left | right
    for key in left.keys() & right.keys():
        merged[key] = merge(left[key], right[key]) if isinstance(left[key], dict) else left[key] + right[key]
    return merged


def why_incomparable(
    champion: Profile, tonight: Profile, *, same_split: bool, same_outcome: bool = True
) -> str | None:
    """Why the champion cannot be measured on tonight's holdout, if it cannot."""
    if not same_split:
        return "it split users another way, so it may have trained on any of tonight's held-out users"
    theirs, ours = ((each.outcome.name, each.outcome.binary) for each in (champion, tonight))
    if theirs != ours or not same_outcome:
        return "it predicts another outcome"
    kinds = {feature.name: feature.kind for feature in tonight.features}
    if lost := [feature.name for feature in champion.features if kinds.get(feature.name) != feature.kind]:
        return f"its features {lost} are gone from tonight's data, or of another type"
    shared = shared_arms(champion, tonight)
    if champion.treatment.arms[0] != tonight.treatment.arms[0] or tonight.treatment.arms[0] not in shared:
        return "it has another control"
    if len(shared) < 2:
        return "it knows none of tonight's offers"
    return None
