"""Bayesian model averaging over groups of terms, from a Gram matrix.

A stepwise search finds the likeliest set of groups, with all coefficients integrated out. The answer then
averages, for each place in that set and for one more, over every group that could stand there, or none.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from disco.model.inputs import Term
from disco.model.training.hyperparameters import WIDE
from disco.model.training.regression import evidence
from disco.model.training.regression.candidates import Group

Choice = dict[int, float]  # the prior variance of each group in use, by its position


class Average(NamedTuple):
    coefficients: Tensor  # for each term
    used: dict[Group, float]  # the likeliest groups, with their variances
    log_odds: float  # log(1 + the posterior odds against no group at all)
    freedom: float  # the effective number of parameters


class _Place(NamedTuple):
    """The posterior of one place in the set, given the others."""

    likeliest: Choice  # empty, or one group
    mean: Tensor  # of all coordinates
    log_odds: float
    surplus: float  # log_odds less the likeliest's own
    freedom: float  # beyond the likeliest's own


def average(
    groups: Sequence[Group],
    priors: Tensor,
    places: Mapping[Term, int],
    gram: Tensor,
    score: Tensor,
    start: Mapping[Group, float],
    rows: int,
) -> Average:
    """`score` is normal, with variance `gram` and mean `gram` times the coefficients."""
    if not groups:
        return Average(torch.zeros_like(score), {}, 0, 0)
    search = _Search(groups, priors, places, gram, score, rows)
    chosen, found = search.run({groups.index(group): variance for group, variance in start.items()})
    mean, log_odds, freedom = search.fit(chosen)
    return Average(
        search.roots @ (mean + sum(place.mean - mean for place in found)),
        {groups[position]: variance for position, variance in chosen.items()},
        log_odds + sum(place.surplus for place in found),
        freedom + sum(place.freedom for place in found),
    )


class _Search:
    """It works in coordinates that have independent priors, scaled so that each group's information is 1."""

    def __init__(
        self,
        groups: Sequence[Group],
        priors: Tensor,
        places: Mapping[Term, int],
        gram: Tensor,
        score: Tensor,
        rows: int,
    ) -> None:
        roots = []
        for group in groups:
            terms = [places[term] for term in group.terms]
            own = gram[terms][:, terms]
            root = torch.eye(len(terms), dtype=gram.dtype) if group.root is None else group.root
            if len(terms) > WIDE.max_dense:
                root = torch.linalg.eigh(own).eigenvectors[:, -WIDE.max_dense :]
            roots.append(gram.new_zeros(len(gram), root.shape[1]))
            roots[-1][terms] = root * (own @ root * root).sum().rsqrt().nan_to_num(0, 0)
        self.roots, self.log_priors = torch.cat(roots, dim=1), priors.log()
        self.gram, self.score = self.roots.T @ gram @ self.roots, self.roots.T @ score
        self.columns = torch.arange(len(self.score)).split([root.shape[1] for root in roots])
        self.variances = evidence.variances(max(rows, float(self.score.square().max())))
        by_rank = defaultdict(list)
        for position, columns in enumerate(self.columns):
            by_rank[len(columns)].append(position)
        self.batches = [(each, torch.stack([self.columns[at] for at in each])) for each in by_rank.values()]

    def run(self, chosen: Choice) -> tuple[Choice, list[_Place]]:
        """Chooses each place again in turn, then adds groups while they help, until nothing changes."""
        for _ in range(WIDE.max_sweeps):
            before, found = dict(chosen), []
            for position in before:
                del chosen[position]
                found.append(self._place(chosen))
                chosen |= found[-1].likeliest
            while (new := self._place(chosen)).likeliest and len(chosen) < WIDE.max_groups:
                chosen |= new.likeliest
            if chosen == before:
                return chosen, [*found, new]
        # The places were weighed against sets that have changed since, so only the last can be averaged.
        return chosen, [new]

    def fit(self, chosen: Choice) -> tuple[Tensor, float, float]:
        """The posterior mean, the log posterior odds and the effective number of parameters of one set."""
        columns, variance, factor = self._factor(chosen)
        covariance = torch.cholesky_inverse(factor)
        mean = torch.zeros_like(self.score).index_add_(0, columns, covariance @ self.score[columns])
        log_factor = (mean @ self.score - variance.log().sum()) / 2 - factor.diagonal().log().sum()
        log_prior = (self.log_priors[list(chosen)] - torch.tensor(len(self.variances)).log()).sum()
        return mean, float(log_factor + log_prior), float((1 - covariance.diagonal() / variance).sum())

    def _factor(self, chosen: Choice) -> tuple[Tensor, Tensor, Tensor]:
        """The chosen columns, their prior variances, and the Cholesky factor of their posterior precision."""
        pairs = [(column, size) for at, size in chosen.items() for column in self.columns[at].tolist()]
        columns, variance = torch.tensor(pairs, dtype=torch.float64).view(-1, 2).T
        columns = columns.long()
        return (
            columns,
            variance,
            torch.linalg.cholesky(self.gram[columns][:, columns] + (1 / variance).diag()),
        )

    def _place(self, others: Choice) -> _Place:
        given, _, factor = self._factor(others)
        explained = torch.linalg.solve_triangular(factor, self.gram[given], upper=False)
        whitened = torch.linalg.solve_triangular(factor, self.score[given, None], upper=False)[:, 0]
        score = self.score - whitened @ explained

        log_weights = self.log_priors[:, None].repeat(1, len(self.variances))
        log_weights[list(others)] = -torch.inf
        batches = []
        for positions, columns in self.batches:
            part = explained.T[columns]
            information, axes = torch.linalg.eigh(
                self.gram[columns[..., None], columns[:, None]] - part @ part.mT
            )
            information = information.clamp_min(0)
            found = evidence.posterior((score[columns][:, None] @ axes)[:, 0], information, self.variances)
            log_weights[positions] += found.log_factors
            batches.append((positions, columns, axes, information, found))
        log_odds = torch.logaddexp(log_weights.logsumexp((0, 1)), torch.zeros(()))
        weights = (log_weights - log_odds).exp()
        weights *= weights.sum(1, keepdim=True) > WIDE.min_weight
        best = int(weights.sum(1).argmax())
        size, filled = int(weights[best].argmax()), evidence.probability(float(log_odds)) > WIDE.in_use

        mean, freedom = torch.zeros_like(score), 0.0
        for positions, columns, axes, information, found in batches:
            mean[columns] = (axes @ found.means @ weights[positions][..., None])[..., 0]
            freedom += float((found.moments * weights[positions]).sum())
            if filled and best in positions:
                signal = self.variances[size] * information[positions.index(best)]
                freedom -= float((signal / (1 + signal)).sum())
        overlap = explained @ mean
        freedom -= float(mean @ self.gram @ mean - overlap @ overlap)
        mean[given] = torch.linalg.solve_triangular(factor.T, (whitened - overlap)[:, None], upper=True)[:, 0]
        if not filled:
            return _Place({}, mean, float(log_odds), float(log_odds), freedom)
        surplus = float(log_odds - log_weights[best, size])
        return _Place({best: float(self.variances[size])}, mean, float(log_odds), surplus, freedom)
