"""Learning HistoryNet: the likelihood of each exposure, given those whose windows had closed before it.

A policy that reads the history drops out of that likelihood, so it holds for such logs too.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from disco.model.inference.filtering import Sequences, every_arm
from disco.model.nn.history import ALWAYS, DOSE, EFFECT, SHARED_LOADINGS, HistoryNet, Traits, project
from disco.model.nn.predictor import Predictor
from disco.model.outcomes.family import LatentScore, Normal
from disco.model.spec import HistorySpec
from disco.model.training.hyperparameters import HISTORY
from disco.model.training.lbfgs import descend
from disco.model.training.repeats import Repeats

# The first traits, by what they start as. Each offer's own follow.
HABIT, MOOD, RESPONSE, SHARED_TRAITS = range(4)


class Prior(NamedTuple):
    loadings: Tensor  # where they start; one that starts at zero needs strong evidence to leave it
    log_rates: Tensor


def fit_history(predictor: Predictor, repeats: Repeats) -> Predictor:
    """Returns the predictor as it was, unless pasts clearly help to predict outcomes."""
    prior = _prior(predictor)
    traits, visits = len(prior.log_rates), repeats.log.visits
    most = min(HISTORY.max_rows, HISTORY.max_cells // traits**2)
    rows = np.arange(len(visits.user))[:most]
    gaps = (visits.time - visits.time[repeats.last])[rows][repeats.last[rows] >= 0]
    if not len(gaps):
        return predictor
    shortest, usual = np.quantile(gaps, [0.05, 0.5])
    fitted = predictor.with_history(HistorySpec(traits=traits, usual_gap=usual, shortest_gap=shortest))
    assert fitted.history
    fit = _Fit(fitted, fitted.history, repeats, rows, prior)
    if not fit.learn_filter() > HISTORY.min_gain:
        return predictor
    fit.learn_bend()
    return fitted


def _prior(predictor: Predictor) -> Prior:
    width, parts = len(predictor.arm_codes), predictor.family.parts
    treatment = predictor.coder.treatment
    if treatment.doses:
        owners = [place for place, each in enumerate(predictor.spec.dose_inputs) if not each.detail]
    else:
        owners = sorted(range(1, width), key=lambda arm: -treatment.shares[arm])
    owners = owners[: HISTORY.max_own_traits] if len(owners) > 1 else []
    loadings = torch.zeros(parts, SHARED_TRAITS + len(owners) + parts - 1, SHARED_LOADINGS + width)
    loadings[:, HABIT, [ALWAYS, DOSE]] = torch.tensor([0.4, 0.01])
    loadings[:, MOOD, ALWAYS] = 0.12
    loadings[:, RESPONSE, [DOSE, EFFECT]] = torch.tensor([0.3, 0.03])
    for trait, owner in enumerate(owners, start=SHARED_TRAITS):
        loadings[:, trait, SHARED_LOADINGS + owner] = 0.2
    for part in range(1, parts):  # such as the size of an order, which may have little to do with ordering
        loadings[part] *= 0.2
        loadings[part, -part, ALWAYS] = 0.4
    half_lives = torch.full((loadings.shape[1], 1), HISTORY.lasting_half_life)
    half_lives[MOOD] = HISTORY.passing_half_life
    return Prior(loadings, (math.log(2) / half_lives).log())


class _Fit:
    def __init__(
        self, predictor: Predictor, net: HistoryNet, repeats: Repeats, rows: np.ndarray, prior: Prior
    ) -> None:
        self.net, self.prior = net, prior
        with torch.no_grad():
            self.sequences = sequences = Sequences(predictor, net, repeats.log.part(rows, predictor.device))
            weight = torch.tensor(repeats.weight[sequences.order], dtype=torch.float32)
            weight *= weight.sum() / weight.square().sum().clamp_min(1e-12)  # sums to the effective rows
            self.weight, self.rows = weight * sequences.weight, float(weight.sum().clamp_min(1))
            self.held_out = torch.from_numpy(sequences.visits.user[sequences.order] % HISTORY.folds == 0)
            self.predictor, self.share = predictor, weight / self.rows
            self.counts = sequences.counts_at(sequences.own_past)
            self._standardise()
            self.terms = sequences.terms()
            net.loadings.copy_(prior.loadings)
            net.log_rates.copy_(prior.log_rates)

    def learn_filter(self) -> float:
        """Returns what the pasts add to the log-likelihood, less the cost of the weights."""
        net = self.net

        def loss() -> Tensor:
            traits, loadings, score = self._predictions()
            return (score.loss(project(traits, loadings)) * self.weight).sum() + self._penalty()

        unit = self.rows**-0.5
        in_periods = torch.bincount(self.sequences.period, self.weight[0], net.period_offsets.shape[1])
        units = {
            net.loadings: 2 * unit,
            net.log_rates: min(40 * unit, HISTORY.rate_spread),
            net.shifts: unit,
            net.wear: 4 * unit,
            net.arm_offsets: 2 * unit,
            net.period_offsets: (in_periods + HISTORY.offset_spread**-2).rsqrt(),
        }
        least = descend(loss, units, HISTORY.filter_steps)
        with torch.no_grad():
            # Shifts are made to average zero under every arm, so that personal scores average to Layer 2.
            for arm, offered in enumerate(every_arm(self.predictor, self.sequences.users)):
                net.usual_shifts[:, arm] = net.read(net.terms(offered, self.counts)).shift @ self.share
            usual = net.usual_shifts[:, self.sequences.observed.offered.arm]
            alone = self.sequences.scores().loss(Normal(usual, torch.ones(())))
            return float((alone * self.weight).sum()) - least

    def learn_bend(self) -> None:
        """The filter stays as it is. Held-out users choose when to stop, and may choose not to start."""
        net = self.net
        with torch.no_grad():
            traits, loadings, score = self._predictions()
            deviation = project(traits, loadings).deviation

        def loss(users: Tensor) -> Callable[[], Tensor]:
            rows = (users & self.sequences.own_past.known).nonzero()[:, 0]
            own, seen = (
                Traits(*(part[..., rows] for part in traits)),
                LatentScore(*(p[:, rows] for p in score)),
            )
            loads, spread, weight = (part[..., rows] for part in (loadings, deviation, self.weight))
            return lambda: (seen.loss(Normal((loads * net.bent(own).mean).sum(1), spread)) * weight).sum()

        training, validation = loss(~self.held_out), loss(self.held_out)
        weights = list(net.bend.parameters())
        with torch.no_grad():
            best, least = nn.utils.parameters_to_vector(weights), float(validation()) - HISTORY.min_bend_gain
        for _ in range(HISTORY.bend_rounds):
            units = dict.fromkeys(weights, 4 * self.rows**-0.5)
            descend(lambda: training() + _squares(weights) / 2, units, HISTORY.bend_steps)
            with torch.no_grad():
                if not (found := float(validation())) < least:
                    break
                best, least = nn.utils.parameters_to_vector(weights), found
        for weight, part in zip(weights, best.split([each.numel() for each in weights]), strict=True):
            weight.data.copy_(part.view_as(weight))

    def _predictions(self) -> tuple[Traits, Tensor, LatentScore]:
        """Each exposure's traits from its own past, its loadings, and the score that they must predict."""
        sequences, reading, score = self.sequences, self.net.read(self.terms), self.sequences.scores()
        traits = sequences.traits_at(sequences.filtered(reading, score), sequences.own_past)
        return traits, reading.loadings, score.less(reading.shift)

    def _penalty(self) -> Tensor:
        net, free = self.net, self.prior.loadings != 0
        rates = (net.log_rates - self.prior.log_rates)[:, 0]
        lasting = rates[torch.arange(len(rates)) != MOOD]
        normal = [
            net.loadings * free / HISTORY.loading_spread,
            torch.stack([lasting.mean(), rates[MOOD]]) / HISTORY.rate_spread,
            (lasting - lasting.mean()) / HISTORY.own_rate_spread,
            net.wear / HISTORY.offset_spread,
            net.period_offsets / HISTORY.offset_spread,
        ]
        # A Student prior, in standard errors: a weight stays near zero unless its z-score is above about 3.
        singles = torch.cat([(net.loadings * ~free).ravel(), net.shifts.ravel()]) / 2
        sparse = torch.cat([singles.square(), (net.wear / 5).square().sum(0, keepdim=True)])
        return _squares(normal) / 2 + HISTORY.sparsity * (self.rows * sparse).log1p().sum()

    def _standardise(self) -> None:
        net, share = self.net, self.share
        context = net.context(self.sequences.observed.offered, self.counts)
        net.context_range.copy_(context.quantile(torch.tensor([0.001, 0.999]), dim=1, keepdim=True))
        context = context.clamp(*net.context_range)
        centre = context @ share[:, None]
        centre[0] = 0  # the control's effect stays zero
        scale = ((context - centre).square() @ share[:, None]).sqrt().clamp_min(1e-3)
        net.context_units.copy_(torch.stack([centre, scale]))


def _squares(parts: Iterable[Tensor]) -> Tensor:
    return torch.stack([part.square().sum() for part in parts]).sum()
