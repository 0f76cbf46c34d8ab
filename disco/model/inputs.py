"""The inputs that a feature can give the networks.

A number gives a linear trend, a piecewise-linear encoding (a ramp between each pair of neighbouring
quantiles) and a flag for a gap. A label gives a flag for each of its common levels.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import BaseModel

from disco.data.profile import Categorical, Numeric, moments_of

Slot = tuple[str, bool]  # one encoded value of a row: a feature, or (if True) whether it is missing

MISSING, UNKNOWN = -2, -1  # a label's code for a gap and for a new level; known levels count from 0
MAX_FLAGS = 200  # of all labels together; the wide path has a weight for every level
MIN_LEVEL_ROWS = 5


class Transform(BaseModel, frozen=True):
    """x - origin, or log(1 + (x - origin) / step) for a feature with a long upper tail, such as spend."""

    origin: float
    step: float | None = None

    @classmethod
    def of(cls, feature: Numeric) -> Self:
        lowest, median, upper, top = (feature.quantile(level) for level in (0.001, 0.5, 0.85, 0.99))
        if upper == median or top - median < 3 * (upper - median) or top - median < 3 * (median - lowest):
            return cls(origin=median)
        return cls(
            origin=lowest, step=min(value - lowest for value in feature.quantiles[11:] if value > lowest)
        )

    def __call__(self, values: np.ndarray) -> np.ndarray:
        shifted = values - self.origin
        return np.asarray(shifted if self.step is None else np.log(np.maximum(shifted, 0) / self.step + 1))


class Input(BaseModel, frozen=True):
    """An input of the network: a ramp from `start` to `stop`, or a flag for a level when they are equal."""

    feature: str
    gap: bool = False  # reads whether the value is missing, not the value
    start: float
    stop: float
    mean: float
    scale: float
    detail: bool = False  # one of the short ramps, which are so many that each needs more evidence

    @property
    def is_flag(self) -> bool:
        return self.start == self.stop


Term = tuple[Input, ...]  # the product of up to two inputs


def slots_of(inputs: Iterable[Input]) -> list[Slot]:
    return list(dict.fromkeys((each.feature, each.gap) for each in inputs))


def all_inputs(features: Sequence[Numeric | Categorical], rows: int, pieces: int) -> tuple[Input, ...]:
    numbers = [each for each in features if isinstance(each, Numeric)]
    levels = [
        (each.name, code, share)
        for each in features
        if isinstance(each, Categorical)
        for code, share in [*enumerate(each.shares.values()), (MISSING, each.missing)]
        if share * rows >= MIN_LEVEL_ROWS and share < 1
    ]
    flags = [_flag(*level) for level in sorted(levels, key=lambda level: -level[2])[:MAX_FLAGS]]
    return ramps_first([*(each for number in numbers for each in inputs_for(number, pieces)), *flags])


def ramps_first(inputs: Iterable[Input], without: Iterable[Input] = ()) -> tuple[Input, ...]:
    """Each input once, ramps before flags."""
    unwanted = set(without)
    wanted = dict.fromkeys(each for each in inputs if each not in unwanted)
    return tuple(sorted(wanted, key=lambda each: each.is_flag))


def inputs_for(feature: Numeric, pieces: int) -> list[Input]:
    """A trend, up to `pieces` short ramps, and a flag if there are gaps."""
    gaps = [_flag(feature.name, 1, feature.missing, gap=True)] if 0 < feature.missing < 1 else []
    quantiles = Transform.of(feature)(np.array(feature.quantiles))
    inner = quantiles[1:-1] if quantiles[1] < quantiles[-2] else quantiles
    if inner[0] == inner[-1]:
        return gaps
    knots = np.unique(inner[np.linspace(0, len(inner) - 1, pieces + 1).round().astype(int)])
    spans = [(inner[0], inner[-1]), *(pairwise(knots) if len(knots) > 2 else [])]
    inputs = []
    for position, (start, stop) in enumerate(spans):
        mean, deviation = moments_of(np.clip((quantiles - start) / (stop - start), 0, 1))
        scale = max(deviation, 0.3 if position else 0.1)
        inputs.append(
            Input(feature=feature.name, start=start, stop=stop, mean=mean, scale=scale, detail=position > 0)
        )
    return inputs + gaps


def _flag(name: str, code: int, share: float, *, gap: bool = False) -> Input:
    scale = max(np.sqrt(share * (1 - share)), 0.3)
    return Input(feature=name, gap=gap, start=code, stop=code, mean=share, scale=scale)
