"""What evaluation and promotion found. Gains and spends are per held-out row.

Where a lower outcome is better, an offer's figures are gains too: how far it lowers the outcome.
"""

import math
from typing import Self

import numpy as np
from pydantic import Field

from disco.data.profile import Assignment
from disco.metrics.estimate import Estimate, Record


class Curve(Record):
    x: tuple[float, ...]
    y: tuple[Estimate, ...]

    def at(self, x: float) -> Estimate:
        """Read off by straight lines between the points."""
        columns = {name: [getattr(point, name) for point in self.y] for name in Estimate.model_fields}
        return Estimate(**{name: float(np.interp(x, self.x, ys)) for name, ys in columns.items()})

    def per_x(self) -> Self:
        points = {x: y.times(1 / x) for x, y in zip(self.x, self.y, strict=True) if x}
        return type(self)(x=tuple(points), y=tuple(points.values()))


class Cell(Record):
    """The prediction beside the measurement, for some of the rows."""

    share: float
    predicted: float
    measured: Estimate
    noise: float  # the standard error that the training outcomes' spread implies for `measured`

    def times(self, sign: int) -> Self:
        return self.model_copy(
            update={"predicted": sign * self.predicted, "measured": self.measured.times(sign)}
        )


class Offer(Record):
    label: str
    suffix: str  # as in the model's published columns
    effect: Cell
    auuc: Estimate
    normalised_auuc: float  # NaN unless the effect is positive
    qini: Curve  # the gain from giving the offer to the top share; `per_x` gives the uplift curve
    deciles: tuple[Cell, ...]  # highest predicted uplift first; ties are not split, so there may be fewer
    comparable: float = 1  # the share of rows for which the logs hold a comparison; the figures cover these


class Policy(Record):
    """The measured gain over no offer, against expected spend. Without a budget, each offer costs 1."""

    targeted: Curve
    random: Curve  # the best that can be done without looking at users, for at most the same spend
    advantage: Curve  # targeted less random, row by row
    best_offer: str  # the one that measured best when given to everyone
    best_offer_spend: float
    best_offer_gain: Estimate
    best_offer_helps: bool  # measurably, allowing for its being the best of several
    full_spend: float  # past this, the model sees nothing more to buy
    predicted: tuple[float, ...] = ()  # the model's own figure for each point of `targeted`


class Segment(Record):
    label: str
    offers: dict[str, Cell]


class Driver(Record):
    feature: str
    explains: float  # the share of the variance in predicted uplift that lies between its segments
    segments: tuple[Segment, ...]


class Layer3(Record):
    """Mean squared errors of held-out outcomes, forecast from users' pasts: Brier scores, if binary."""

    pairs: int
    errors: dict[str, Estimate]  # for "model", "it_repeats" and "ignore_it"
    leads: dict[str, Estimate]  # each rival's error less the model's, pair by pair


class HistoryWorth(Record):
    """A model's personal scores against those from its features, on the same rows."""

    used: bool  # the personal scores spend the budget, unless they are measurably worse
    improvement: Estimate  # the fall in the mean squared error of the uplift, averaged over the offers
    advantage: Curve | None  # their policy's gain less that of the features', at each spend
    from_features: tuple[Offer, ...]
    personal: tuple[Offer, ...]


class Assessment(Record):
    """One model on the holdout, by the scores that would spend the budget."""

    rows: int
    faults: tuple[str, ...] = ()  # each is a reason never to promote it
    sign: int = 1  # turns a gain back into a change in the outcome
    doubly_robust: bool = False
    assignment: Assignment = "random"  # targeted: by estimated propensities; mixed: on the random rows alone
    levels: dict[str, Cell] = Field(default_factory=dict)  # each arm's mean outcome
    offers: tuple[Offer, ...] = ()
    policy: Policy | None = None
    drivers: tuple[Driver, ...] = ()
    layer3: Layer3 | None = None
    history: HistoryWorth | None = None  # if the model reads histories

    def metrics(self) -> dict[str, float]:
        """The headline figures, without those that are undefined."""
        figures = {"holdout_rows": float(self.rows)}
        from_features = self.history.from_features if self.history else self.offers
        for offer, ranked in zip(self.offers, from_features, strict=True):
            arm = offer.suffix
            effect = offer.effect.measured.times(self.sign)
            figures |= _with_bounds({f"effect_{arm}": effect, f"auuc_{arm}": ranked.auuc})
            figures[f"normalised_auuc_{arm}"] = ranked.normalised_auuc
            if self.assignment == "targeted":
                figures[f"comparable_share_{arm}"] = offer.comparable
        if self.history:
            areas = {f"personal_auuc_{offer.suffix}": offer.auuc for offer in self.history.personal}
            figures |= _with_bounds(areas | {"improvement_from_history": self.history.improvement})
        if self.layer3:
            figures |= {f"layer3_error_{name}": error.value for name, error in self.layer3.errors.items()}
        return _finite(figures)


class Comparison(Record):
    """The challenger against the champion, on the same rows."""

    offers: tuple[str, ...]  # those that both score
    improvement: Estimate  # the fall in the mean squared error of the uplift, averaged over the offers


class Evaluation(Record):
    rows: int
    challenger: Assessment
    champion: Assessment | None = None
    comparison: Comparison | None = None
    incomparable: str | None = None  # why the champion could not be measured

    def metrics(self) -> dict[str, float]:
        """The challenger's headline figures."""
        paired = {"improvement_on_champion": self.comparison.improvement} if self.comparison else {}
        return self.challenger.metrics() | _finite(_with_bounds(paired))


class Decision(Record):
    promote: bool
    reasons: tuple[str, ...]


def _with_bounds(estimates: dict[str, Estimate]) -> dict[str, float]:
    # The bounds go in front, where they cannot be mistaken for part of an arm's label.
    return {
        prefix + name: figure
        for name, estimate in estimates.items()
        for prefix, figure in (("", estimate.value), ("low_", estimate.low), ("high_", estimate.high))
    }


def _finite(figures: dict[str, float]) -> dict[str, float]:
    return {name: figure for name, figure in figures.items() if math.isfinite(figure)}
