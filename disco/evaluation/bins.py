"""Ways to cut the holdout into a few cells, fixed beforehand from a sample of its features."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from disco.data.labels import as_labels, as_numbers
from disco.data.profile import Categorical, Numeric

RANKS = 100
ROUNDING = 1e-4  # scores closer than this, relatively, differ by float32 rounding and count as tied
NAMED_LEVELS = 6


class ScoreBins:
    """About a hundred cells of scores, the highest first. Tied scores share a cell."""

    def __init__(self, sample: np.ndarray, tie_tolerance: float = 0) -> None:
        """Scores within `tie_tolerance` of each other are tied, however small they are."""
        finite = sample[np.isfinite(sample)]
        marks = np.quantile(finite, np.linspace(0, 1, RANKS + 1), method="nearest") if len(finite) else finite
        apart = np.diff(marks) > np.maximum(ROUNDING * np.abs(marks[1:]), tie_tolerance)
        # The last edge keeps infinite scores, which free offers have, to themselves.
        self.edges = np.append((marks[1:] + marks[:-1])[apart] / 2, np.finfo(np.float64).max)

    def __len__(self) -> int:
        return len(self.edges) + 1

    def place(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(len(self.edges) - np.searchsorted(self.edges, scores))


@dataclass(frozen=True)
class Segments:
    """A feature's quartiles, or its commonest levels and the rest. The last cell holds the gaps."""

    feature: Numeric | Categorical

    @property
    def labels(self) -> tuple[str, ...]:
        if isinstance(self.feature, Categorical):
            return (*self._levels, "(other)", "(missing)")
        edges = [_spelled(edge) for edge in self._edges(self.feature)]
        if not edges:
            return ("(any)", "(missing)")
        if self.feature.distinct == 2:
            return (edges[0], _spelled(self.feature.quantile(1)), "(missing)")
        between = (f"over {low}, up to {high}" for low, high in pairwise(edges))
        return (f"up to {edges[0]}", *between, f"over {edges[-1]}", "(missing)")

    def place(self, table: pa.Table) -> np.ndarray:
        column = table[self.feature.name]
        if isinstance(self.feature, Categorical):
            labels, levels = as_labels(column), self._levels
            named = pc.index_in(labels.dictionary, pa.array(levels, pa.string())).fill_null(len(levels))
            return np.asarray(named.take(labels.indices).fill_null(len(levels) + 1), dtype=np.intp)
        values, edges = as_numbers(self.feature.name, column), self._edges(self.feature)
        return np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))

    def explains(self, table: pa.Table, uplifts: np.ndarray) -> float:
        """The share of the variance of `uplifts`, (rows, offers), that lies between the segments."""
        cell = self.place(table)
        counts = np.bincount(cell).clip(min=1)
        centred = uplifts - uplifts.mean(axis=0)
        total = (centred**2).sum()
        between = sum((np.bincount(cell, offer) ** 2 / counts).sum() for offer in centred.T)
        return float(between / total) if total > ROUNDING**2 * (uplifts**2).sum() else 0.0

    @property
    def _levels(self) -> list[str]:
        return list(self.feature.shares)[:NAMED_LEVELS] if isinstance(self.feature, Categorical) else []

    @staticmethod
    def _edges(feature: Numeric) -> list[float]:
        quartiles = {feature.quantile(level) for level in (0.25, 0.5, 0.75)} - {feature.quantile(1)}
        return sorted(quartiles or {feature.quantile(0)} - {feature.quantile(1)})


def _spelled(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
