"""What `disco.evaluate` returns: an assessment as frames, and as a page when a notebook shows it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from disco.data.frame_kinds import summary_like
from disco.data.labels import Label
from disco.errors import ConfigError
from disco.evaluation.records import Assessment, Cell, Driver
from disco.interactive import page
from disco.metrics import Estimate


@dataclass(frozen=True, repr=False)
class Measurements:
    """`value` is what was measured, and `low` and `high` are the ends of its 95% interval.

    Effects keep the outcome's sign. AUUC, the policy and the charts are gains, so higher is always better.
    """

    assessment: Assessment
    by: Driver | None  # the segments that were asked for
    labels: Mapping[str, Label]  # each arm as the user spells it
    like: object  # a frame of the library to answer in
    binary: bool
    priced: bool

    @property
    def effects(self) -> Any:
        """A row for each offer: its average effect, and the AUUC of its ranking."""
        return summary_like(self.like, self._effects())

    @property
    def deciles(self) -> Any:
        """A row for each offer and tenth of its predicted uplift, the highest first."""
        rows = {
            (self.labels[offer.label], decile): self._cell(cell)
            for offer in self.assessment.offers
            for decile, cell in enumerate(offer.deciles, start=1)
        }
        return summary_like(self.like, _table(rows, "offer", "decile"))

    @property
    def policy(self) -> Any:
        """A row for each spend per user: the gain per user of following the scores, and of random offers."""
        rows = {}
        if policy := self.assessment.policy:
            rows = {
                (spend,): _ends(policy.targeted.y[place])
                | {"predicted": policy.predicted[place]}
                | _ends(policy.random.y[place], "random")
                | _ends(policy.advantage.y[place], "advantage")
                for place, spend in enumerate(policy.targeted.x)
            }
        return summary_like(self.like, _table(rows, "spend"))

    @property
    def segments(self) -> Any:
        """A row for each offer and segment of the column `by`."""
        if self.by is None:
            raise ConfigError("There are no segments: name a column with `by` in `disco.evaluate`.")
        return summary_like(self.like, self._segments(self.by))

    @property
    def metrics(self) -> dict[str, float]:
        """As in `latest.json`."""
        return self.assessment.metrics()

    def __repr__(self) -> str:
        effects = self._effects().to_string(float_format=page.three_digits)
        return f"Measured on {self.assessment.rows:,} rows:\n{effects}"

    def _repr_html_(self) -> str:
        tables = {"What each offer does": self._effects()}
        if self.by:
            tables[f"By {self.by.feature}"] = self._segments(self.by)
        return page.render(self.assessment, tables, binary=self.binary, priced=self.priced)

    def _effects(self) -> pd.DataFrame:
        rows = {
            (self.labels[offer.label],): self._effect(offer.effect)
            | _ends(offer.auuc, "auuc")
            | {"normalised_auuc": offer.normalised_auuc}
            for offer in self.assessment.offers
        }
        return _table(rows, "offer")

    def _segments(self, by: Driver) -> pd.DataFrame:
        rows = {
            (self.labels[offer.label], segment.label): self._cell(segment.offers[offer.label])
            for offer in self.assessment.offers
            for segment in by.segments
        }
        return _table(rows, "offer", "segment")

    def _cell(self, cell: Cell) -> dict[str, float]:
        return self._effect(cell) | {"share": cell.share}

    def _effect(self, gain: Cell) -> dict[str, float]:
        effect = gain.times(self.assessment.sign)
        return _ends(effect.measured) | {"predicted": effect.predicted}


def _ends(estimate: Estimate, name: str | None = None) -> dict[str, float]:
    names = (name, f"low_{name}", f"high_{name}") if name else ("value", "low", "high")
    return dict(zip(names, (estimate.value, estimate.low, estimate.high), strict=True))


def _table(rows: Mapping[Any, dict[str, float]], *levels: str) -> pd.DataFrame:
    """Each key of `rows` holds a label for each of the index's `levels`."""
    keys = pd.DataFrame(list(rows), columns=list(levels))
    return keys.join(pd.DataFrame(list(rows.values()))).set_index(list(levels))
