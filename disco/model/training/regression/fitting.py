"""Fits one function of the features to any smooth loss, by rounds of Newton's method.

Each round estimates a random effect for every level of every label, proposes groups of terms, and averages
over them. Nothing is tuned on held-out rows: the marginal likelihood sets how far each part shrinks.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from disco.model.inputs import Term
from disco.model.training import collectives
from disco.model.training.hyperparameters import WIDE
from disco.model.training.regression import evidence
from disco.model.training.regression.averaging import average
from disco.model.training.regression.candidates import SCALE, Candidates, Group
from disco.model.training.regression.sample import Sample, total, totals

# From each row's fitted value to the slope of its log-likelihood, and that slope's expected rate of fall.
Derivatives = Callable[[Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Fit:
    """constant + scale * (terms + levels)."""

    constant: float = 0
    terms: dict[Term, float] = field(default_factory=dict)
    levels: dict[str, Tensor] = field(default_factory=dict)  # a table for each label
    groups: dict[Group, float] = field(default_factory=dict)  # the likeliest, with their prior variances
    labels: tuple[str, ...] = ()  # those that probably matter
    log_odds: float = 0  # log(1 + the posterior odds against a constant)
    freedom: float = 0  # the effective number of parameters, beside the constant
    size: float = 0  # the chi-square of the fitted values
    variance: float = 0  # of `terms` a posteriori, averaged over the rows
    level_variances: dict[str, Tensor] = field(default_factory=dict)  # for every label, used or not

    @property
    def probability(self) -> float:
        return evidence.probability(self.log_odds)

    def of_terms(self, sample: Sample) -> Tensor:
        terms = sample.terms(list(self.terms))
        weight = torch.tensor([self.terms.get(term, 0.0) for term in terms.places], device=sample.rows.device)
        return sample.map(lambda values: weight @ terms(values))

    def __call__(self, sample: Sample, scale: Tensor) -> Tensor:
        varying = self.of_terms(sample)
        for label, table in self.levels.items():
            varying += table.to(varying)[sample.levels(label)]
        return self.constant + scale * varying


@dataclass(frozen=True)
class Regression:
    candidates: Candidates
    sample: Sample
    derivatives: Derivatives
    scale: Tensor  # for each row
    odds: float = 1  # a priori, that the function is not a constant
    like: Fit = field(default_factory=Fit)  # a related function, whose groups and labels are likely here too
    most: int = WIDE.max_rows  # rows for the terms; labels use all
    robust: bool = True  # to noise with heavy tails, at the cost of short steps where residuals are large

    def fit(self, start: Fit | None = None, rounds: int = WIDE.rounds) -> Fit:
        """Takes up to `rounds`, and more if a large effect, to which steps are short, is still growing."""
        fit = start or Fit()
        for done in range(1, rounds + 1 + (WIDE.further_rounds if self.robust and rounds > 1 else 0)):
            before, fit = fit, self._fit_terms(self._fit_labels(fit))
            settled = (
                fit.groups.keys() == before.groups.keys() and abs(fit.size - before.size) < fit.size / 20
            )
            spent = done >= rounds and fit.size < WIDE.still_growing * before.size
            if settled or spent or fit.probability < WIDE.in_use:
                break
        return fit

    def _slopes(self, fit: Fit) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's gradient and curvature, in units where the curvature is the gradient's variance.

        The third is that variance as (gradient^2 + 2 curvature) / 3. With it a Bayes factor stays valid
        for noise of any shape (Delyon's inequality), so one large order cannot pass for a segment.
        """
        gradient, curvature = self.derivatives(fit(self.sample, self.scale))
        information = max(total(curvature), 1e-30)
        unit = information / max(self.sample.clustered_variance(gradient), WIDE.min_noise * information)
        squares = gradient.square() * (information / max(total(gradient.square()), 1e-30))
        variance = (squares + 2 * curvature) / 3 if self.robust else curvature
        return unit * gradient, unit * curvature, unit * variance

    def _fit_labels(self, fit: Fit) -> Fit:
        fit = replace(fit, levels=dict(fit.levels), labels=(), log_odds=0, freedom=0, size=0)
        if not self.candidates.labels:
            return fit
        gradient, curvature, variance = self._slopes(fit)
        step = total(gradient) / max(total(variance), 1e-30)
        gradient, fit = gradient - curvature * step, replace(fit, constant=fit.constant + step)
        rows = collectives.count_rows(gradient)
        for label, size in self.candidates.labels.items():
            level, before = self.sample.levels(label), fit.levels.pop(label, torch.zeros(size))
            sums = torch.stack([gradient * self.scale, variance * self.scale**2]).double()
            score, information = totals(sums.new_zeros(2, size).index_add_(1, level, sums))
            prior = (
                WIDE.like_prior
                if label in self.like.labels
                else WIDE.label_prior / len(self.candidates.labels)
            )
            found = evidence.shrink(score + information * before, information, self.odds * prior, rows)
            fitted = float(information @ found.values**2)
            table = found.values.float() * (fitted > WIDE.negligible)
            gradient = gradient - curvature * self.scale * (table - before).to(gradient)[level]
            fit = replace(
                fit,
                levels=fit.levels | ({label: table} if table.any() else {}),
                level_variances=fit.level_variances | {label: found.variances.float()},
                labels=fit.labels + (label,) * (evidence.probability(found.log_odds) > WIDE.in_use),
                log_odds=fit.log_odds + found.log_odds,
                freedom=fit.freedom + found.freedom,
                size=fit.size + fitted,
            )
        return fit

    def _fit_terms(self, fit: Fit) -> Fit:
        gradient, _, variance = self._slopes(fit)
        centred = gradient - variance * (total(gradient) / max(total(variance), 1e-30))
        used = [*fit.groups, *self.like.groups]
        groups = self.candidates.propose(
            self.sample,
            centred * self.scale,
            variance * self.scale**2,
            used,
            min(self.most, WIDE.search_rows),
        )
        terms = self.sample.terms([term for group in groups for term in group.terms])

        def products(values: Tensor, scale: Tensor, root: Tensor, response: Tensor) -> Tensor:
            design = torch.cat([terms(values).mul_(scale * root), root[None], response[None]])
            return design @ design.T

        root = variance.sqrt()
        response = gradient / root.clamp_min(1e-15) + root * self.scale * fit.of_terms(self.sample)
        sums = self.sample.total(products, self.scale, root, response, most=self.most)
        # The constant has a flat prior, so it is projected out.
        of_constant = sums[-2] / sums[-2, -2].clamp_min(1e-30)
        projected = sums - torch.outer(of_constant, sums[-2]) + (WIDE.jitter * sums.diagonal()).diag()
        gram, score = projected[:-2, :-2], projected[:-2, -1]
        if total(self.scale != 1):
            groups = list(dict.fromkeys([*groups, SCALE]))
        priors = [
            WIDE.like_prior / len(self.like.groups) if each in self.like.groups else each.prior
            for each in groups
        ]
        rows = collectives.count_rows(gradient)
        found = collectives.on_first_worker(
            lambda: average(
                groups, self.odds * torch.tensor(priors).double(), terms.places, gram, score, fit.groups, rows
            )
        )
        coefficients = _pruned(found.coefficients, list(terms.places), gram)
        return replace(
            fit,
            constant=fit.constant + float(of_constant[-1] - of_constant[:-2] @ coefficients),
            terms={
                term: value for term, value in zip(terms.places, coefficients.tolist(), strict=True) if value
            },
            groups=found.used,
            log_odds=fit.log_odds + found.log_odds,
            freedom=fit.freedom + found.freedom,
            size=fit.size + float(coefficients @ gram @ coefficients),
            variance=max(found.freedom, 0) / max(float(sums[0, 0]), 1e-30),
        )


def _pruned(coefficients: Tensor, terms: list[Term], gram: Tensor) -> Tensor:
    """Without the features, and the pairs of features, whose terms together make no difference."""
    places: dict[frozenset[str], list[int]] = {}
    for place in coefficients.nonzero()[:, 0].tolist():
        places.setdefault(frozenset(each.feature for each in terms[place]), []).append(place)
    kept = torch.zeros_like(coefficients)
    for part in places.values():
        if coefficients[part] @ gram[part][:, part] @ coefficients[part] > WIDE.negligible:
            kept[part] = coefficients[part]
    return kept
