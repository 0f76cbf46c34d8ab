"""A measured figure with its 95% interval."""

import math
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy.special import stdtrit


class Record(BaseModel):
    """A result that survives a round trip through JSON, NaN included."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class Estimate(Record):
    """NaN stands for whatever the rows are too few to tell."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    error: float = math.nan  # the standard error

    @property
    def known(self) -> bool:
        return math.isfinite(self.low)

    def times(self, factor: float) -> Self:
        low, high = (self.low, self.high) if factor >= 0 else (self.high, self.low)
        return type(self)(
            value=self.value * factor, low=low * factor, high=high * factor, error=self.error * abs(factor)
        )

    @classmethod
    def from_influence(cls, value: float, influence: np.ndarray) -> Self:
        """From each independent unit's share of the estimate's error."""
        units = len(influence)
        if units < 2:
            return cls(value=value)
        error = math.sqrt(units * influence.var(ddof=1))
        margin = error * stdtrit(units - 1, 0.975)
        return cls(value=value, low=value - margin, high=value + margin, error=error)

    @classmethod
    def from_replicates(cls, replicates: np.ndarray) -> Self:
        """The jackknife: the figure on all rows, then with each group of users left out in turn."""
        groups = len(replicates) - 1
        return cls.from_influence(float(replicates[0]), replicates[1:] * (groups - 1) / max(groups, 1))
