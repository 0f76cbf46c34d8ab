"""Fits the filter by the likelihood of each exposure, given those whose windows had closed before it.

A policy that reads the history drops out of that likelihood, so it holds for such logs too.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from disco.data.history import whole_users
from disco.model.inference.evidence import Log
from disco.model.inference.filtering import Sequences, every_arm
from disco.model.nn.history import ALWAYS, DOSE, EFFECT, SHARED_LOADINGS, HistoryNet, Terms, Traits, project
from disco.model.nn.predictor import Predictor
from disco.model.outcomes.family import LatentScore, Normal
from disco.model.training.history.lbfgs import descend, squares
from disco.model.training.hyperparameters import HISTORY
from disco.model.training.repeats import Repeats

# The first traits, by what they start as. Each offer's own follow.
HABIT, MOOD, RESPONSE, SHARED_TRAITS = range(4)


class Prior(NamedTuple):
    loadings: Tensor  # where they start; one that starts at zero needs strong evidence to leave it
    log_rates: Tensor


def prior_for(predictor: Predictor) -> Prior:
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
    if owners and not treatment.doses:  # an offer, above all a new one, may not move those whom the rest do
        loadings[:, [HABIT, RESPONSE], SHARED_LOADINGS + 1 :] = 0.01
    for part in range(1, parts):  # such as the size of an order, which may have little to do with ordering
        loadings[part] *= 0.2
        loadings[part, -part, ALWAYS] = 0.4
    half_lives = torch.full((loadings.shape[1], 1), HISTORY.lasting_half_life)
    half_lives[MOOD] = HISTORY.passing_half_life
    return Prior(loadings, (math.log(2) / half_lives).log())


class Histories:
    """Some users' exposures, as the likelihood reads them."""

    def __init__(self, predictor: Predictor, net: HistoryNet, log: Log, weight: np.ndarray) -> None:
        self.net, self.sequences = net, Sequences(predictor, net, log)
        self.user_weight = torch.tensor(weight[self.sequences.order], dtype=torch.float32)
        self.weight = self.user_weight * self.sequences.weight

    @cached_property
    def terms(self) -> Terms:
        """Lazy, because `FilterFit` finds the context's units from these very sequences."""
        return self.sequences.terms()

    def predictions(self) -> tuple[Traits, Tensor, LatentScore]:
        """Each exposure's traits from its own past, its loadings, and the score that they must predict."""
        sequences, reading, score = self.sequences, self.net.read(self.terms), self.sequences.scores()
        traits = sequences.traits_at(sequences.filtered(reading, score), sequences.own_past)
        return traits, reading.loadings, score.less(reading.shift)

    def loss(self) -> Tensor:
        traits, loadings, score = self.predictions()
        belief = project(traits, loadings, self.net.luck(loadings, score))
        return (score.loss(belief) * self.weight).sum()


class FilterFit:
    @torch.no_grad()
    def __init__(self, predictor: Predictor, net: HistoryNet, sample: Repeats, prior: Prior) -> None:
        self.predictor, self.net, self.prior = predictor, net, prior
        # The weights sum to the effective rows.
        weight = sample.weight * sample.weight.sum() / max(np.square(sample.weight).sum(), 1e-12)
        self.rows = max(float(weight.sum()), 1)
        self.everyone = Histories(predictor, net, sample.log, weight)
        sequences = self.everyone.sequences
        # Parts stay in the cache, and run side by side. Longer histories take more steps, so they get fewer.
        part_rows = int(HISTORY.step_cells * sample.log.visits.lengths().mean() / net.spec.traits**2)
        self.parts = [
            Histories(predictor, net, sample.log.part(rows, predictor.device), weight[rows])
            for rows, _ in whole_users(sample.log.visits, sample.log.visits, part_rows)
        ]
        # Of the rows that Layer 2 averages over.
        drawn = self.everyone.user_weight * ~sequences.by_rule
        self.share = drawn / drawn.sum().clamp_min(1e-12)
        self.running = sequences.running_at(sequences.own_past)
        self._standardise()
        net.loadings.copy_(prior.loadings)
        net.log_rates.copy_(prior.log_rates)

    def run(self) -> float:
        """Returns what the pasts add to the log-likelihood, less the cost of the weights."""
        net, sequences, weight = self.net, self.everyone.sequences, self.everyone.weight
        unit = self.rows**-0.5
        in_periods = torch.bincount(sequences.period, weight[0], net.period_offsets.shape[1])
        rough_errors = {
            net.loadings: 2 * unit,
            net.log_rates: min(40 * unit, HISTORY.rate_spread),
            net.shifts: unit,
            net.wear: 4 * unit,
            net.log_luck: 2 * unit,
            net.arm_offsets: 2 * unit,
            net.period_offsets: (in_periods + HISTORY.offset_spread**-2).rsqrt(),
        }
        least = descend(
            [*(part.loss for part in self.parts), self._penalty], rough_errors, HISTORY.filter_steps
        )
        with torch.no_grad():
            _, shifts, wear = self._chi_squares()
            net.shifts.mul_(shifts > 1)
            net.wear.mul_(wear > 1)
            # Shifts are made to average zero under every arm, so that personal scores average to Layer 2.
            for arm, offered in enumerate(every_arm(self.predictor, sequences.users)):
                net.usual_shifts[:, arm] = net.read(net.terms(offered, self.running)).shift @ self.share
            score, loadings = sequences.scores(), net.read(self.everyone.terms).loadings
            deviation = (loadings.square().sum(1) + net.luck(loadings, score)).sqrt()
            alone = Normal(net.usual_shifts[:, sequences.observed.offered.arm], deviation)
            return float((score.loss(alone) * weight).sum()) - least

    def _penalty(self) -> Tensor:
        net = self.net
        rates = (net.log_rates - self.prior.log_rates)[:, 0]
        lasting = rates[torch.arange(len(rates)) != MOOD]
        normal = [
            net.loadings * (self.prior.loadings != 0) / HISTORY.loading_spread,
            torch.stack([lasting.mean(), rates[MOOD]]) / HISTORY.rate_spread,
            (lasting - lasting.mean()) / HISTORY.own_rate_spread,
            net.wear / HISTORY.offset_spread,
            net.log_luck,
            net.period_offsets / HISTORY.offset_spread,
        ]
        # A Student prior, which holds a weight near zero unless the data clearly asks for it.
        sparse = torch.stack([each.log1p().sum() for each in self._chi_squares()]).sum()
        return squares(normal) / 2 + HISTORY.sparsity * sparse

    def _chi_squares(self) -> tuple[Tensor, Tensor, Tensor]:
        """Roughly, of the unusual loadings, of the shifts, and of the wear as a whole."""
        net, error = self.net, HISTORY.weight_error / self.rows**0.5
        wear = (net.wear / HISTORY.wear_error).square().sum() * self.rows
        return (
            (net.loadings * (self.prior.loadings == 0) / error).square(),
            (net.shifts / error).square(),
            wear,
        )

    def _standardise(self) -> None:
        net, share = self.net, self.share
        context = net.context(self.everyone.sequences.observed.offered, self.running)
        net.context_range.copy_(context.quantile(torch.tensor([0.001, 0.999]), dim=1, keepdim=True))
        context = context.clamp(*net.context_range)
        centre = context @ share[:, None]
        centre[0] = 0  # the control's effect stays zero
        scale = ((context - centre).square() @ share[:, None]).sqrt().clamp_min(1e-3)
        net.context_units.copy_(torch.stack([centre, scale]))
