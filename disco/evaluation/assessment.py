"""Measures one set of a model's scores on the holdout."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from disco.config.decisions import Budget
from disco.data import columns
from disco.data.labels import as_numbers
from disco.data.profile import Profile
from disco.data.weights import Weights, lineups, positions
from disco.evaluation.bins import ScoreBins, Segments
from disco.evaluation.calibration_check import calibration_faults
from disco.evaluation.policy import PolicyAssessor
from disco.evaluation.records import Assessment, Cell, Curve, Driver, Layer3, Offer, Segment
from disco.evaluation.tally import Gains, Rows, group_of
from disco.metrics.ranking import lead

DRIVERS = 4
MIN_EXPLAINED = 0.02
SHARES = np.linspace(0, 1, 21)

Sums = dict[Any, Any]  # values that add up across batches


class Findings(Protocol):
    @property
    def targeted(self) -> bool: ...


class Scorer(Protocol):
    """What evaluation needs of a model."""

    @property
    def profile(self) -> Profile: ...
    @property
    def used_features(self) -> Sequence[str]: ...
    @property
    def findings(self) -> Findings: ...
    @property
    def reads_history(self) -> bool: ...
    def outcomes(self, table: pa.Table, /) -> np.ndarray: ...
    def personal_outcomes(self, exposures: pa.Table, /) -> np.ndarray: ...
    def side_outcomes(self, table: pa.Table, outcomes: np.ndarray, /) -> dict[str, np.ndarray]: ...
    def propensities(self, table: pa.Table, /) -> np.ndarray: ...
    def overlap(self, table: pa.Table, /) -> np.ndarray: ...


class Assessor:
    def __init__(
        self,
        model: Scorer,
        tonight: Profile,
        budget: Budget | None,
        sample: pa.Table,
        adjuster: Scorer | None,
        column: str | None = None,
        sign: int = 1,
    ) -> None:
        """`sample` holds some rows' features, from which the cells are fixed.

        If the logs were targeted, `adjuster` is the model that estimates their propensities and overlap.
        With a `column`, the rows bring the outcomes that were predicted for them, as a list.
        Outcomes are multiplied by `sign`, so that higher is better from here on.
        """
        self.model, self.tonight, self.adjuster, self.column = model, tonight, adjuster, column
        self.arms, self.sign = shared_arms(model.profile, tonight), sign
        self.cost = tonight.cost if budget else None
        predicted, overlap = self._predict(sample), self._overlap(adjuster, sample)
        self.comparable = overlap.mean(axis=0) if len(sample) else np.ones(len(self.arms))
        allowed = overlap & self._overlap(model, sample)
        finite = np.isfinite(predicted).all(axis=1)
        sample, predicted = sample.filter(finite), predicted[finite]
        uplifts = predicted[:, 1:] - predicted[:, :1]
        tie_tolerance = 2 * np.finfo(np.float32).eps * np.median(np.abs(predicted)) if len(sample) else 0
        self.ranks = {
            offer: ScoreBins(uplifts[:, place], tie_tolerance) for place, offer in enumerate(self.arms[1:])
        }
        costs = self._costs(sample, predicted)
        self.policy = PolicyAssessor(self.arms, budget, predicted, costs, allowed[finite], self.comparable)
        used = [Segments(each) for each in model.profile.features if each.name in model.used_features]
        ranked = [(segments.explains(sample, uplifts), segments) for segments in used if len(sample)]
        ranked.sort(key=lambda pair: -pair[0])
        self.drivers = [pair for pair in ranked[:DRIVERS] if pair[0] >= MIN_EXPLAINED]

    def read(self, table: pa.Table) -> tuple[Rows, int]:
        """The rows with this model's predictions, and for how many those were not finite."""
        treatment = self.tonight.treatment
        weights = Weights.of(treatment, _with_propensities(self.adjuster, table) if self.adjuster else table)
        predicted, overlap = self._predict(table), self._overlap(self.adjuster, table)
        ran = lineups(treatment)[:, [treatment.arms.index(arm) for arm in self.arms]][weights.lineup]
        broken = ~np.isfinite(predicted).all(axis=1)
        predicted = np.where(broken[:, None], 0, predicted)
        rows = Rows(
            group=group_of(table[columns.USER_HASH].to_numpy()),
            arm=positions(table[columns.ARM], self.arms),
            outcome=self.sign * as_numbers(columns.OUTCOME, table[columns.OUTCOME]),
            weight=weights.inverse_propensity,
            predicted=predicted,
            importance=weights.importance,
            ran=ran & overlap,
            allowed=overlap & self._overlap(self.model, table),
            costs=self._costs(table, predicted),
        )
        return rows, int(broken.sum())

    def side_outcomes(self, table: pa.Table, outcomes: np.ndarray) -> dict[str, np.ndarray]:
        """The model's, for the arms that are measured. `outcomes` have their own sign."""
        whole = np.zeros((len(table), len(self.model.profile.treatment.arms)))
        whole[:, self._own_arms] = outcomes
        sides = self.model.side_outcomes(table, whole) if self.model.profile.sides else {}
        return {name: levels[:, self._own_arms] for name, levels in sides.items()}

    def summarise(self, table: pa.Table, rows: Rows, broken: int) -> Sums:
        sums: Sums = {"rows": len(table), "broken": broken, "policy": self.policy.summarise(rows)}
        sums["control"] = rows.pair(0).tally_offer(0, 1)
        places = [(segments, segments.place(table)) for _, segments in self.drivers]
        for position, (offer, ranks) in enumerate(self.ranks.items(), start=1):
            pair = rows.pair(position)
            sums["ranked", offer] = pair.tally_offer(ranks.place(pair.uplift), len(ranks))
            for segments, cell in places:
                sums["segments", offer, segments.feature.name] = pair.tally_offer(cell, len(segments.labels))
        return sums

    def conclude(self, sums: Sums, layer3: Layer3 | None) -> Assessment:
        tallies = {offer: sums["ranked", offer] for offer in self.ranks}
        plain, adjusted = (
            {offer: tally.measure(robust=robust) for offer, tally in tallies.items()}
            for robust in (False, True)
        )
        # One choice for all figures: choosing figure by figure would favour intervals narrow by chance.
        # Estimated propensities may be wrong, so they are never used alone.
        targeted = self.adjuster is not None
        robust = targeted or _variance(adjusted) < _variance(plain)
        ranked = adjusted if robust else plain
        offers = tuple(self._offer(offer, gains) for offer, gains in ranked.items())
        levels = {self.arms[0]: self._cell(sums["control"].level(0, robust=targeted))}
        levels |= {offer: self._cell(tally.level(1, robust=targeted)) for offer, tally in tallies.items()}
        means = np.array([level.predicted for level in levels.values()])
        levels = {arm: level.times(self.sign) for arm, level in levels.items()}
        if sums["broken"]:
            faults = [f"Its output is not finite for {sums['broken']:,} of {sums['rows']:,} held-out rows."]
        else:
            faults = list(calibration_faults(self._always_run(levels), offers, self.tonight.outcome))
        return Assessment(
            sign=self.sign,
            rows=sums["rows"],
            faults=tuple(faults),
            doubly_robust=robust,
            assignment="targeted" if targeted else self.tonight.treatment.assignment,
            levels=levels,
            offers=offers,
            policy=self.policy.conclude(sums["policy"], robust, ranked, means),
            drivers=tuple(self._driver(*driver, sums, robust) for driver in self.drivers),
            layer3=layer3,
        )

    def _always_run(self, levels: Mapping[str, Cell]) -> dict[str, Cell]:
        """The arms that ran in every period with a contrast. The others' levels are those of their times."""
        treatment = self.tonight.treatment
        ran = lineups(treatment)
        ran = ran[ran.any(axis=1)]
        return {arm: level for arm, level in levels.items() if ran[:, treatment.arms.index(arm)].all()}

    @property
    def _own_arms(self) -> list[int]:
        return [self.model.profile.treatment.arms.index(arm) for arm in self.arms]

    def _costs(self, table: pa.Table, predicted: np.ndarray) -> np.ndarray:
        """NaN where none is learned."""
        if not (self.cost and len(table)):
            return np.full(predicted.shape, np.nan)
        levels = self.side_outcomes(table, self.sign * predicted)[self.cost]
        return np.asarray(levels - np.nan_to_num(levels[:, :1]))

    def _predict(self, table: pa.Table) -> np.ndarray:
        if not len(table):
            return np.empty((0, len(self.arms)))
        if self.column:
            outcomes = np.asarray(table[self.column].combine_chunks().flatten()).reshape(len(table), -1)
        else:
            outcomes = self.model.outcomes(table)
        return self.sign * outcomes[:, self._own_arms].astype(np.float64)

    def _overlap(self, model: Scorer | None, table: pa.Table) -> np.ndarray:
        """(rows, arms): where the model's logs hold a comparison. The control has one if any offer does."""
        if model is None or not len(table):
            return np.ones((len(table), len(self.arms)), bool)
        own = [model.profile.treatment.arms[1:].index(offer) for offer in self.arms[1:]]
        offers = model.overlap(table)[:, own]
        return np.column_stack([offers.any(axis=1), offers])

    def _offer(self, label: str, gains: Gains) -> Offer:
        auuc = gains.estimate((gains.gain * lead(gains.size)).sum(axis=1))
        effect = self._cell(gains)
        overall = effect.measured.value
        share = gains.size[0]
        decile = np.where(share > 0, np.floor(10 * (share.cumsum() - share / 2)), -1)
        curve = zip(gains.curve(SHARES).T, SHARES, strict=True)
        points = tuple(gains.estimate(gain, gains.reach(top) if top else slice(None)) for gain, top in curve)
        return Offer(
            label=label,
            suffix=columns.suffixes(self.model.profile.treatment.arms)[label],
            effect=effect,
            auuc=auuc,
            normalised_auuc=0.5 + auuc.value / overall if overall > 0 else np.nan,
            qini=Curve(x=tuple(SHARES), y=points),
            deciles=tuple(self._cell(gains, decile == tenth) for tenth in range(10) if tenth in decile),
            comparable=self.comparable[self.arms.index(label)],
        )

    def _driver(self, explains: float, segments: Segments, sums: Sums, robust: bool) -> Driver:
        name = segments.feature.name
        gains = {offer: sums["segments", offer, name].measure(robust=robust) for offer in self.ranks}
        found = (
            Segment(
                label=label,
                offers={offer: self._cell(each, slice(cell, cell + 1)) for offer, each in gains.items()},
            )
            for cell, label in enumerate(segments.labels)
            if any(each.size[0, cell] > 0 for each in gains.values())
        )
        return Driver(feature=name, explains=explains, segments=tuple(found))

    @np.errstate(divide="ignore", invalid="ignore")  # an offer may have no held-out row in a cell
    def _cell(self, gains: Gains, cells: np.ndarray | slice = slice(None)) -> Cell:
        share = gains.size[0, cells].sum()
        return Cell(
            share=share,
            predicted=gains.predicted[cells].sum() / share,
            measured=gains.effect(cells),
            noise=self.tonight.outcome.values.deviation * np.sqrt(gains.variance[cells].sum()) / share,
        )


def shared_arms(model: Profile, tonight: Profile) -> tuple[str, ...]:
    """Tonight's arms that the model knows by the same label and, if they are doses, at the same dose."""
    theirs, ours = (
        dict(zip(each.arms, each.offers or each.arms, strict=True))
        for each in (model.treatment, tonight.treatment)
    )
    return tuple(arm for arm, meaning in ours.items() if theirs.get(arm) == meaning)


def _with_propensities(model: Scorer, table: pa.Table) -> pa.Table:
    """The model's estimates in place of logged propensities. Those of an arm that it lacks are never read."""
    arm = positions(table[columns.ARM], model.profile.treatment.arms)
    estimated = model.propensities(table)[np.arange(len(table)), arm].astype(np.float64).clip(min=1e-12)
    return table.drop_columns(columns.PROPENSITY).append_column(columns.PROPENSITY, pa.array(estimated))


def _variance(offers: Mapping[str, Gains]) -> float:
    return float(np.nansum([gains.effect().error ** 2 for gains in offers.values()]))
