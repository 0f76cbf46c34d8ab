"""The groups of terms that a regression may use, their priors, and the score tests that propose them.

Each group's prior is a share of its kind's, as if every possible group were tried. Those that a score test
passes over would have had next to no posterior weight.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

import torch
from torch import Tensor

from disco.data.profile import Numeric
from disco.model.inputs import MISSING, Input, Term, all_inputs, inputs_for
from disco.model.spec import ModelSpec
from disco.model.training.hyperparameters import WIDE
from disco.model.training.regression.sample import Sample


@dataclass(frozen=True)
class Group:
    """Terms that enter together. Their coefficients are `root` times independent normal ones."""

    kind: str
    terms: tuple[Term, ...]
    prior: float = field(compare=False)
    root: Tensor | None = field(default=None, compare=False)  # (terms, rank); None is the identity


SCALE = Group("scale", ((),), WIDE.priors["scale"])  # the rows' scale itself, where it is not constant


class Candidates:
    def __init__(self, spec: ModelSpec, max_pieces: int = WIDE.max_pieces) -> None:
        features, rows = spec.profile.features, spec.profile.rows
        self.numbers = {each.name: each for each in features if isinstance(each, Numeric)}
        # The size of each label's table.
        self.labels = {
            each.name: len(spec.levels(each)) - MISSING for each in features if each.kind == "categorical"
        }
        coarse = all_inputs(features, rows, WIDE.coarse_pieces)
        self.singles = [each for each in coarse if not each.detail]
        self.trends = {each.feature: each for each in self.singles if not each.is_flag}
        self.coarse = [each for each in coarse if each.detail]
        self.pieces = min(max(int(math.sqrt(rows) / 8), 10), max_pieces)
        self._made: dict[tuple[str, int], list[Input]] = {}

    def propose(
        self, sample: Sample, gradient: Tensor, curvature: Tensor, used: Collection[Group], most: int
    ) -> list[Group]:
        """The groups in use, those that are always tried, and those along which the gradient has a slope."""
        strongest = partial(_strongest, sample, gradient, curvature, most)
        touched = (each for group in used if group.kind != "dense" for term in group.terms for each in term)
        active = list(dict.fromkeys(each.feature for each in touched if each.feature in self.trends))
        active = active[: WIDE.max_active]
        bends = strongest([(each,) for each in self.coarse], [()], WIDE.bend_z)
        bent = list(dict.fromkeys(term[0].feature for term in bends))
        factors = [(each,) for each in self.singles[: WIDE.max_factors]]
        pairs = strongest(factors, factors, WIDE.product_z)[: WIDE.max_products]
        steps = [(each,) for name in active for each in (self.trends[name], *self._ramps(name, self.pieces))]
        corners = strongest(steps, steps, WIDE.product_z)
        corners = [(a, b) for a, b in corners if a.feature != b.feature]
        twisted = list(dict.fromkeys(tuple(sorted(each.feature for each in term)) for term in corners))
        groups = [
            *used,
            *self._lines(),
            *(
                group
                for name in list(dict.fromkeys(active + bent))[: WIDE.max_active + 1]
                for group in self._shapes(name)
            ),
            *(Group("product", (term,), WIDE.priors["product"] * 2 / len(factors) ** 2) for term in pairs),
            *(self._surface(names, len(active)) for names in twisted[: WIDE.max_surfaces]),
            *(
                Group("corner", ((a,), (b,), (a, b)), WIDE.priors["corner"] * 2 / len(steps) ** 2)
                for a, b in corners[: WIDE.max_products // 2]
            ),
        ]
        return list(dict.fromkeys(groups))

    def _lines(self) -> Iterator[Group]:
        """Every trend with a small weight, or one trend or flag alone."""
        if len(self.trends) > 1:
            yield Group("dense", tuple((each,) for each in self.trends.values()), WIDE.priors["dense"])
        for each in self.singles:
            yield Group("single", ((each,),), WIDE.priors["single"] / len(self.singles))

    def _shapes(self, name: str) -> Iterator[Group]:
        """A smooth curve in one number, or a step in it."""
        curve, steps = self._ramps(name, min(WIDE.curve_pieces, self.pieces)), self._ramps(name, self.pieces)
        for length in WIDE.length_scales if curve else ():
            prior = WIDE.priors["curve"] / len(self.trends) / len(WIDE.length_scales)
            root = self._smooth(curve, length, rank=8)
            yield Group(f"curve {length}", tuple((each,) for each in curve), prior, root)
        for each in steps:
            yield Group("step", ((each,),), WIDE.priors["step"] / len(self.trends) / len(steps))

    def _surface(self, names: tuple[str, ...], active: int) -> Group:
        """A smooth interaction of two numbers that are both in use."""
        first, second = (self._ramps(name, WIDE.coarse_pieces) or [self.trends[name]] for name in names)
        root = reduce(
            torch.kron, (self._smooth(axis, WIDE.surface_length, rank=3) for axis in (first, second))
        )
        terms = tuple((a, b) for a in first for b in second)
        return Group("surface", terms, WIDE.priors["surface"] / math.comb(active, 2), root)

    def _ramps(self, name: str, pieces: int) -> list[Input]:
        if (name, pieces) not in self._made:
            self._made[name, pieces] = [
                each for each in inputs_for(self.numbers[name], pieces) if each.detail
            ]
        return self._made[name, pieces]

    def _smooth(self, ramps: Sequence[Input], length: float, rank: int) -> Tensor:
        """The root for adjoining ramps whose sum is a Gaussian process with a squared-exponential kernel."""
        trend = self.trends[ramps[0].feature]
        knots = torch.tensor([ramps[0].start, *(each.stop for each in ramps)], dtype=torch.float64)
        knots /= (trend.stop - trend.start) * trend.scale * length
        rises = torch.exp(-((knots[:, None] - knots) ** 2) / 2).diff(dim=0).diff(dim=1)
        sizes, shapes = torch.linalg.eigh(rises)
        root: Tensor = (shapes * sizes.clamp_min(0).sqrt())[:, -rank:]
        return (root * torch.tensor([[each.scale] for each in ramps])).contiguous()


def _strongest(
    sample: Sample,
    gradient: Tensor,
    curvature: Tensor,
    most: int,
    left: Sequence[Term],
    right: Sequence[Term],
    least_z: float,
) -> list[Term]:
    """The products of a left and a right term whose score statistic exceeds `least_z`, largest first."""
    if not left:
        return []
    terms = sample.terms([*left, *right])
    rows, columns = ([terms.places[term] for term in side] for side in (left, right))
    # `Terms` puts the inputs after a 1, so a side is all of them or just that.
    side = slice(None) if right == left else slice(1)

    def sums(values: Tensor, gradient: Tensor, curvature: Tensor) -> Tensor:
        inputs = terms(values)
        score = inputs @ (inputs[side] * gradient).T
        return torch.stack([score, inputs.square_() @ (inputs[side] * curvature).T])

    score, variance = sample.total(sums, gradient, curvature, most=most)[:, rows][..., columns]
    z = (score.abs() / variance.sqrt()).nan_to_num(0, 0)
    best = (z.triu() if right == left else z).ravel().sort(descending=True, stable=True)
    places = (divmod(place, len(right)) for place in best.indices[best.values > least_z].tolist())
    return [left[row] + right[column] for row, column in places]
