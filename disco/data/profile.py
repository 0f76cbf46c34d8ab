"""What the training rows look like. The encoder is built from it, and drift is measured against it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from disco.data import columns
from disco.data.history import Timeline
from disco.data.labels import as_labels, as_numbers
from disco.data.periods import Period, compared_rows
from disco.limits import DOSE_MARGIN

SAMPLE_ROWS = 100_000
QUANTILE_LEVELS = (0, 0.001, *(step / 100 for step in range(1, 100)), 0.999, 1)
KEPT_LEVELS = 1_000
MAX_CAPPED_ROWS = 3  # capping no more rows than this moves a mean by under two of its standard errors

# How arms were given: by chance, by rules that the features explain, or some rows in each way.
Assignment = Literal["random", "targeted", "mixed"]


class Numeric(BaseModel, frozen=True):
    kind: Literal["numeric"] = "numeric"
    name: str
    missing: float  # a share of the rows
    quantiles: tuple[float, ...]  # at QUANTILE_LEVELS; zeros when every value is missing
    mean: float
    deviation: float
    distinct: int

    def quantile(self, level: float) -> float:
        return float(np.interp(level, QUANTILE_LEVELS, self.quantiles))

    def far_from(self, doses: np.ndarray) -> np.ndarray:
        """Which doses lie outside this column's range by more than DOSE_MARGIN of it."""
        lowest, highest = self.quantiles[0], self.quantiles[-1]
        margin = DOSE_MARGIN * (highest - lowest) + 1e-6 * abs(highest)
        return (doses < lowest - margin) | (doses > highest + margin)


class Categorical(BaseModel, frozen=True):
    kind: Literal["categorical"] = "categorical"
    name: str
    missing: float
    shares: dict[str, float]  # of all rows, for the KEPT_LEVELS commonest levels, commonest first


class Treatment(BaseModel, frozen=True):
    """Named arms, or numeric doses with the offers to score."""

    columns: tuple[str, ...]
    arms: tuple[str, ...]  # the control first
    shares: tuple[float, ...] = ()  # of training rows, for each named arm
    doses: tuple[Numeric, ...] = ()  # one for each column, when the treatment is numeric
    offers: tuple[tuple[float, ...], ...] = ()  # each arm's dose, when the treatment is numeric
    periods: tuple[Period, ...] = ()  # none if the arms' shares never changed
    assignment: Assignment = "random"  # in a mixed log, `shares` and `periods` are those of the random rows
    changed_at: float | None = None  # responses changed at this time, so earlier rows count for less

    def over(self, periods: tuple[Period, ...]) -> Self:
        """With these periods, and with the shares of the rows that they compare."""
        shares = self.shares
        if periods and shares and (rows := compared_rows(periods).reindex(self.arms, fill_value=0)).any():
            shares = tuple(rows / rows.sum())
        return self.model_copy(update={"periods": periods, "shares": shares})


class Outcome(BaseModel, frozen=True):
    name: str
    lowest: float  # over all training rows, like `binary` and `zeros`
    binary: bool
    zeros: float  # a share of the rows
    values: Numeric
    log_positives: Numeric
    # The range of all training rows but MAX_CAPPED_ROWS at each end. Older models were trained without it.
    usual_range: tuple[float, float] | None = None
    whole: bool = False  # every sampled value is a whole number
    refunds: float = 0  # the sum of the sample's negative values, as a share of the sum of all their sizes

    def widen(self, low: float, high: float) -> tuple[float, float]:
        """Limits that at most MAX_CAPPED_ROWS pass. Capping a value that recurs would bias the mean."""
        lowest, highest = self.usual_range or (low, high)
        return min(low, lowest), max(high, highest)

    def rarity(self, common_rate: float) -> float:
        """How many times more rows it takes to see an event than at `common_rate`; at least 1."""
        rate = min(self.zeros, 1 - self.zeros) if self.binary else 1 - self.zeros
        return max(1, common_rate / max(rate, 1e-6))


class Profile(BaseModel, frozen=True):
    rows: int
    features: tuple[Numeric | Categorical, ...]
    treatment: Treatment
    outcome: Outcome
    calendar: tuple[str, ...] | None = None  # features that follow the time and not the user; None if unknown
    timeline: Timeline | None = None  # if the log has ids and times
    cost: str | None = None  # the column that says what each exposure cost
    guardrails: tuple[str, ...] = ()

    @property
    def sides(self) -> tuple[str, ...]:
        """The outcomes that are learned beside the main one."""
        return columns.sides(self.cost, self.guardrails)

    @property
    def window(self) -> float:
        return self.timeline.window if self.timeline else 0


def moments_of(quantiles: np.ndarray) -> tuple[float, float]:
    """The mean and deviation over rows of something whose values at QUANTILE_LEVELS are given."""
    weights = np.diff([0, *np.convolve(QUANTILE_LEVELS, [0.5, 0.5], "valid"), 1])
    mean = weights @ quantiles
    return float(mean), float(np.sqrt(weights @ (quantiles - mean) ** 2))


def describe_numbers(name: str, values: np.ndarray) -> Numeric:
    known = np.sort(values[np.isfinite(values)]).astype(np.float64)
    missing = 1 - len(known) / max(len(values), 1)
    if not len(known):
        known = np.zeros(1)
    return Numeric(
        name=name,
        missing=missing,
        quantiles=tuple(known[np.round(np.multiply(QUANTILE_LEVELS, len(known) - 1)).astype(int)]),
        mean=float(known.mean()),
        deviation=float(known.std()),
        distinct=int(np.count_nonzero(np.diff(known))) + 1,
    )


def describe_levels(name: str, values: pd.Series) -> Categorical:
    counts = as_labels(values).to_pandas().value_counts().sort_index()
    commonest = counts.sort_values(ascending=False, kind="stable").head(KEPT_LEVELS)
    return Categorical(
        name=name,
        missing=1 - counts.sum() / len(values),
        shares={level: count / len(values) for level, count in commonest.items() if count},
    )


def describe_features(
    sample: pd.DataFrame, features: Sequence[str], categorical: Collection[str]
) -> tuple[Numeric | Categorical, ...]:
    """Describes up to SAMPLE_ROWS rows. The result does not depend on their order."""
    return tuple(
        describe_levels(name, sample[name])
        if name in categorical
        else describe_numbers(name, as_numbers(name, sample[name]))
        for name in features
    )


def describe_outcome(
    name: str, sample: np.ndarray, tails: np.ndarray, *, binary: bool, zeros: float
) -> Outcome:
    """`tails` holds at least the MAX_CAPPED_ROWS + 1 lowest and highest values of all rows."""
    ordered = np.sort(tails)
    freaks = min(MAX_CAPPED_ROWS, (len(ordered) - 1) // 2)
    usual = sample.clip(ordered[freaks], ordered[-1 - freaks])
    return Outcome(
        name=name,
        lowest=ordered[0],
        binary=binary,
        zeros=zeros,
        values=describe_numbers(name, sample),
        log_positives=describe_numbers(name, np.log(sample[sample > 0])),
        usual_range=(ordered[freaks], ordered[-1 - freaks]),
        whole=bool((sample == sample.round()).all()),
        refunds=-np.sum(usual.clip(max=0)) / (np.abs(usual).sum() or 1),
    )


def assignment_of(random: bool | str, rows_by_rule: int) -> Assignment:
    """From the `random` setting, and the number of rows that its column marks as not random."""
    return "targeted" if random is False else "mixed" if rows_by_rule else "random"


def describe_treatment(
    names: Sequence[str],
    arm_rows: Mapping[str, int],
    offers: Mapping[str, tuple[float, ...]],
    sample: pd.DataFrame,
    assignment: Assignment = "random",
) -> Treatment:
    """From each named arm's rows, the control first, or else from the `offers` and a sample of doses."""
    if not offers:
        shares = tuple(rows / (sum(arm_rows.values()) or 1) for rows in arm_rows.values())
        return Treatment(columns=tuple(names), arms=tuple(arm_rows), shares=shares, assignment=assignment)
    doses = (describe_numbers(name, sample[columns.dose(part)].to_numpy()) for part, name in enumerate(names))
    return Treatment(
        columns=tuple(names), arms=tuple(offers), doses=tuple(doses), offers=tuple(offers.values())
    )
