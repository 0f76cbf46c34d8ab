"""Another tool's uplift scores, in the form that evaluation asks of a model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from disco.data.frames import pairs_by_position, refuse_rows
from disco.data.labels import as_numbers, label_of
from disco.data.profile import Profile
from disco.errors import DataError

PREFIX = "score of "  # the scores travel with the rows, as their features


class NoFindings(NamedTuple):
    targeted: bool = False


@dataclass(frozen=True)
class OutsideScores:
    profile: Profile  # with only the offers that have scores
    findings = NoFindings()
    used_features = ()
    reads_history = False

    @classmethod
    def of(cls, profile: Profile) -> "OutsideScores":
        """`profile` describes the rows to evaluate, whose features are the `score_columns`."""
        treatment, scored = profile.treatment, [each.name.removeprefix(PREFIX) for each in profile.features]
        if unknown := [label for label in scored if label not in treatment.arms[1:]]:
            raise DataError(
                f"The scores have the columns {unknown}. Name each by its offer: {list(treatment.arms[1:])}."
            )
        kept = [place for place, arm in enumerate(treatment.arms) if not place or arm in scored]
        by_arm = {name: getattr(treatment, name) for name in ("arms", "shares", "offers")}
        fewer = {name: tuple(each[place] for place in kept) for name, each in by_arm.items() if each}
        return cls(profile.model_copy(update={"treatment": treatment.model_copy(update=fewer)}))

    def outcomes(self, table: pa.Table, /) -> np.ndarray:
        """Scores say nothing of the baseline, so the mean outcome stands in for it."""
        offers, baseline = self.profile.treatment.arms[1:], self.profile.outcome.values.mean
        uplifts = [table[PREFIX + offer].to_numpy() for offer in offers]
        return np.asarray(baseline + np.column_stack([np.zeros(len(table)), *uplifts]))

    personal_outcomes = outcomes

    def side_outcomes(self, table: pa.Table, outcomes: np.ndarray, /) -> dict[str, np.ndarray]:
        return {}

    def propensities(self, table: pa.Table, /) -> np.ndarray:
        raise DataError(
            "Scores alone cannot adjust for targeting. Give a `propensity`, or mark the `random` rows."
        )

    def overlap(self, table: pa.Table, /) -> np.ndarray:
        return np.ones((len(table), len(self.profile.treatment.arms) - 1), bool)


def score_columns(scores: pd.DataFrame, frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """Rows are paired by position."""
    if len(scores) != len(frame):
        raise DataError(f"The scores have {len(scores):,} rows, and the frame has {len(frame):,}.")
    if not pairs_by_position(scores.index, frame):
        raise DataError("The scores and the frame have different indexes. Put their rows in one order.")
    found = {label_of(name): as_numbers(str(name), column) for name, column in scores.items()}
    for label, values in found.items():
        refuse_rows(scores, ~np.isfinite(values), f"The score of {label!r} is missing or infinite")
    return {PREFIX + label: values for label, values in found.items()}
