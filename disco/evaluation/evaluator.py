"""Evaluates a challenger, and the champion beside it, in one pass over the holdout."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from disco.config.decisions import Budget
from disco.data import columns
from disco.data.history import thinned
from disco.data.labels import rows_of
from disco.data.profile import Profile
from disco.data.weights import left_to_chance
from disco.evaluation.assessment import Assessor, Scorer, Sums, shared_arms
from disco.evaluation.layer3 import conclude_layer3, summarise_layer3
from disco.evaluation.paired import conclude_pair, summarise_pair
from disco.evaluation.policy import lead_over
from disco.evaluation.records import Assessment, Comparison, Evaluation, HistoryWorth

SAMPLE_ROWS = 20_000  # of the holdout, for an evaluator's `sample`


class Scores(NamedTuple):
    role: str
    personal: bool = False


class Evaluator[Model: Scorer]:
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
        sign: int = 1,
    ) -> None:
        """`sample` holds some users' rows. `forecast` gives Layer 3 forecasts and their rivals.

        `tonight` describes tonight's training rows, if the challenger did not train on them. `sign` is -1
        if a lower outcome is better.
        """
        tonight = tonight or challenger.profile
        self.treatment, self.forecast = tonight.treatment, forecast
        self.has_users = tonight.timeline is not None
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
        sample = self._with_personal_outcomes(sample)
        self.assessors = {
            Scores(role, personal): Assessor(
                model, tonight, budget, sample, adjuster, columns.PREFIX + role if personal else None, sign
            )
            for role, model in self.models.items()
            for personal in {False, model.reads_history}
        }
        # Any of the challenger's scores may meet any of the champion's, and personal scores meet their own.
        self.pairs = [
            (new, old)
            for new, old in product(self.assessors, repeat=2)
            if (new.role, old.role) == ("challenger", "champion")
            or (new.personal and old == Scores(new.role))
        ]

    def summarise(self, table: pa.Table) -> Sums:
        """`table` holds all the finished exposures of its users, in order."""
        if not len(table):
            return {}
        sums: Sums = {}
        if columns.REPEATED in table.column_names and len(repeats := table.filter(table[columns.REPEATED])):
            for role, model in self.models.items():
                sums["layer3", role] = summarise_layer3(repeats, self.forecast(model, repeats))
        if not len(table := self.measurable(table)):
            return sums
        rows = {}
        for scores, assessor in self.assessors.items():
            rows[scores], broken = assessor.read(table)
            sums[scores] = assessor.summarise(table, rows[scores], broken)
        for new, old in self.pairs:
            sums[new, old] = summarise_pair(
                rows[new], self.assessors[new].arms, rows[old], self.assessors[old].arms
            )
        return sums

    def measurable(self, exposures: pa.Table) -> pa.Table:
        """The rows that figures are measured on, with any personal outcomes that the assessors read."""
        table = left_to_chance(self._with_personal_outcomes(exposures))
        if self.has_users:
            table = rows_of(table, thinned(table[columns.USER_HASH].to_numpy()))
        return table.filter(table[columns.RANDOM]) if self.treatment.assignment == "mixed" else table

    def conclude(self, sums: Sums) -> Evaluation:
        """Empty `sums` stand for an empty holdout."""
        if Scores("challenger") not in sums:
            empty = Assessment(rows=0)
            champion = empty if "champion" in self.models else None
            return Evaluation(rows=0, challenger=empty, champion=champion, incomparable=self.incomparable)
        found = {role: self._assess(role, sums) for role in self.models}
        return Evaluation(
            rows=found["challenger"].rows,
            challenger=found["challenger"],
            champion=found.get("champion"),
            comparison=self._compare(found, sums) if "champion" in found else None,
            incomparable=self.incomparable,
        )

    def _with_personal_outcomes(self, exposures: pa.Table) -> pa.Table:
        for role, model in self.models.items():
            if model.reads_history:
                outcomes = model.personal_outcomes(exposures)
                lists = pa.FixedSizeListArray.from_arrays(outcomes.ravel(), outcomes.shape[1])
                exposures = exposures.append_column(columns.PREFIX + role, lists)
        return exposures

    def _assess(self, role: str, sums: Sums) -> Assessment:
        """By the personal scores, if the model has any and they are not measurably worse."""
        layer3 = conclude_layer3(sums["layer3", role]) if ("layer3", role) in sums else None
        keys = sorted(scores for scores in self.assessors if scores.role == role)
        found = [self.assessors[key].conclude(sums[key], layer3) for key in keys]
        if len(found) == 1:
            return found[0]
        plain, personal = found
        _, improvement = conclude_pair(sums[keys[1], keys[0]], personal.doubly_robust)
        advantage = None
        if personal.policy:
            spends = np.array(personal.policy.targeted.x)
            rival, own = (
                self.assessors[key].policy.gains(sums[key]["policy"], personal.doubly_robust) for key in keys
            )
            advantage = lead_over(rival.curve(spends), own, spends)
        worth = HistoryWorth(
            used=not (improvement.high < 0 or (personal.faults and not plain.faults)),
            improvement=improvement,
            advantage=advantage,
            from_features=plain.offers,
            personal=personal.offers,
        )
        return (personal if worth.used else plain).model_copy(update={"history": worth})

    def _compare(self, found: Mapping[str, Assessment], sums: Sums) -> Comparison:
        spending = tuple(
            Scores(role, bool(each.history and each.history.used)) for role, each in found.items()
        )
        offers, improvement = conclude_pair(sums[spending], found["challenger"].doubly_robust)
        return Comparison(offers=offers, improvement=improvement)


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


def unlearned_sides(model: Profile, cost: str | None, guardrails: Sequence[str]) -> list[str]:
    return [
        *([cost] if cost and cost != model.cost else []),
        *(n for n in guardrails if n not in model.guardrails),
    ]


def why_incomparable(
    champion: Profile, tonight: Profile, *, same_split: bool, same_outcome: bool = True
) -> str | None:
    """Why the champion cannot be measured on tonight's holdout, if it cannot."""
    if not same_split:
        return "it split users another way, so it may have trained on any of tonight's held-out users"
    theirs, ours = ((each.outcome.name, each.outcome.binary) for each in (champion, tonight))
    if theirs != ours or not same_outcome:
        return "it predicts another outcome"
    if unlearned := unlearned_sides(champion, tonight.cost, tonight.guardrails):
        return f"it has not learned {unlearned}"
    kinds = {feature.name: feature.kind for feature in tonight.features}
    if lost := [feature.name for feature in champion.features if kinds.get(feature.name) != feature.kind]:
        return f"its features {lost} are gone from tonight's data, or of another type"
    shared = shared_arms(champion, tonight)
    if champion.treatment.arms[0] != tonight.treatment.arms[0] or tonight.treatment.arms[0] not in shared:
        return "it has another control"
    if len(shared) < 2:
        return "it knows none of tonight's offers"
    return None
