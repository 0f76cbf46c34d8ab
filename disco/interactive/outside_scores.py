"""Another tool's uplift scores, in the form that evaluation asks of a model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from disco.data.frame_kinds import as_pandas
from disco.data.frames import pairs_by_position, refuse_rows
from disco.data.labels import as_numbers, label_of
from disco.data.profile import Profile
from disco.errors import DataError

# Each offer's scores, and any costs, travel with the rows as their features.
SCORE, COST = "score of ", "cost of "


class NoFindings(NamedTuple):
    targeted: bool = False


@dataclass(frozen=True)
class OutsideScores:
    profile: Profile  # with only the offers that have scores
    findings = NoFindings()
    used_features = ()
    reads_history = False

    @classmethod
    def of(cls, profile: Profile) -> OutsideScores:
        """`profile` describes the rows to evaluate, whose features come from `by_offer`."""
        treatment, names = profile.treatment, [each.name for each in profile.features]
        scored = [name.removeprefix(SCORE) for name in names if name.startswith(SCORE)]
        if unknown := [label for label in scored if label not in treatment.arms[1:]]:
            raise DataError(
                f"The scores have the columns {unknown}. Name each by its offer: {list(treatment.arms[1:])}."
            )
        kept = [place for place, arm in enumerate(treatment.arms) if not place or arm in scored]
        by_arm = {name: getattr(treatment, name) for name in ("arms", "shares", "offers")}
        fewer = {name: tuple(each[place] for place in kept) for name, each in by_arm.items() if each}
        cost = "cost" if len(scored) < len(names) else None
        if cost and (lacking := [offer for offer in scored if COST + offer not in names]):
            raise DataError(f"`cost` has nothing for the offers {lacking}.")
        return cls(profile.model_copy(update={"treatment": treatment.model_copy(update=fewer), "cost": cost}))

    def outcomes(self, table: pa.Table, /) -> np.ndarray:
        """Scores say nothing of the baseline, so the mean outcome stands in for it."""
        return np.asarray(self.profile.outcome.values.mean + self._by_arm(table, SCORE))

    personal_outcomes = outcomes

    def side_outcomes(self, table: pa.Table, outcomes: np.ndarray, /) -> dict[str, np.ndarray]:
        return {name: self._by_arm(table, COST) for name in self.profile.sides}

    def propensities(self, table: pa.Table, /) -> np.ndarray:
        raise DataError(
            "Scores alone cannot adjust for targeting. Give a `propensity`, or mark the `random` rows."
        )

    def overlap(self, table: pa.Table, /) -> np.ndarray:
        return np.ones((len(table), len(self.profile.treatment.arms) - 1), bool)

    def _by_arm(self, table: pa.Table, prefix: str) -> np.ndarray:
        offers = (table[prefix + offer].to_numpy() for offer in self.profile.treatment.arms[1:])
        return np.column_stack([np.zeros(len(table)), *offers])


def by_offer(given: Any, name: str, prefix: str, frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """The columns of the argument `name`, whose rows pair with the frame's by position."""
    given = as_pandas(given, name)
    if len(given) != len(frame):
        raise DataError(f"`{name}` has {len(given):,} rows, and the frame has {len(frame):,}.")
    if not pairs_by_position(given.index, frame):
        raise DataError(f"`{name}` and the frame have different indexes. Put their rows in one order.")
    found = {prefix + label_of(offer): as_numbers(str(offer), column) for offer, column in given.items()}
    for column, values in found.items():
        refuse_rows(given, ~np.isfinite(values), f"The {column} is missing or infinite")
    return found
