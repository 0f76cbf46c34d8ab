"""A model while it is calibrated: the trained networks, the wide path's parts so far, and their rows."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from disco.model.nn.predictor import Predictor
from disco.model.training import collectives
from disco.model.training.calibration.comparison import Comparison, Part
from disco.model.training.calibration.residuals import mean_residuals, outcomes_at_arm, sum_by_cell
from disco.model.training.calibration.wide_weights import with_wide
from disco.model.training.examples import Examples
from disco.model.training.hyperparameters import WIDE
from disco.model.training.regression.candidates import Candidates
from disco.model.training.regression.fitting import Fit
from disco.model.training.regression.sample import Sample, total


class Draft:
    """It sets the calibration buffers of `networks` as it goes. Tensors have rows on their last axis."""

    def __init__(self, networks: Predictor, examples: Examples) -> None:
        self.networks, self.candidates = networks, Candidates(networks.spec)
        self.parts: list[Part] = []
        self.weighed: list[Part] = []  # the effects as they were fitted, even those too faint to be scored
        self.all_rows = examples.rows[examples.now.compared & (examples.now.weight > 0)]
        width = max(len(examples.slots), 4 * len(networks.shares))
        most = min(WIDE.max_rows, WIDE.max_cells // width) // collectives.count()
        self.sample = Sample(examples, self.all_rows[:most])
        self.now = examples.now.take(self.sample.rows)
        self.outcome = outcomes_at_arm(networks, examples, self.sample.rows)
        networks.shares.copy_(collectives.average(self.shares(self.now.weight)))
        self.ensemble = self._shifted_ensemble()  # (arms, rows)
        self.scale = networks.scale(networks.centre(self.ensemble))
        self.precision = self._precision()

    def predictor(self) -> Predictor:
        return with_wide(self.networks, self.parts) if self.parts else self.networks

    def means(self) -> Tensor:
        return self.sample.map(self.predictor().outcomes)

    def residual(self, means: Tensor) -> Tensor:
        return self.outcome - means.gather(0, self.now.arm[None])[0]

    def shares(self, weight: Tensor) -> Tensor:
        """Of each arm, among those that ran in the row's period: (arms, rows)."""
        cells = sum_by_cell(self.networks, self.now, weight)[0].float()
        return (cells / cells.sum(1, keepdim=True)).nan_to_num(0)[self.now.lineup].T

    def add_effect(self, part: Part) -> None:
        """It leaves each user's outcome under the average treatment as it is."""
        loadings = part.loadings.to(self.scale)
        self.parts.append(part._replace(loadings=loadings - self.networks.shares[:, 0] @ loadings))

    def add_constants(self, by_arm: Tensor) -> None:
        self.add_effect(Part(by_arm, False, Fit(constant=1)))

    def comparison(self, chances: Tensor, weight: Tensor, residual: Tensor) -> Comparison:
        """With Huber's loss where that is more precise, if the tails that it clips cancel in every arm."""
        plain = Comparison(self.sample, self.now.arm, chances, weight * self.precision, self.scale)
        outcome = self.networks.spec.profile.outcome
        # Where values recur, an offer moves rows between them, and clipping would hide that.
        if total(self.scale != 1) or outcome.zeros > 0.05 or outcome.values.distinct < 200:
            return plain
        unit = self.precision.rsqrt() * collectives.average(residual.abs() * self.precision.sqrt())
        best, least = plain, plain.noise(residual) / WIDE.huber_gain
        for limit in WIDE.huber_limits:
            beyond = residual - residual.clamp(-limit * unit, limit * unit)
            mean, variance = mean_residuals(self.networks, self.now, plain.weight, beyond)
            z = (mean / variance.sqrt()).nan_to_num(0)
            huber = replace(plain, limit=limit * unit, unclipped=float(collectives.average(beyond == 0)))
            if max(z.abs().max(), z.sum().abs() / math.sqrt(len(z))) < 3 and huber.noise(residual) < least:
                best, least = huber, huber.noise(residual)
        return best

    def _shifted_ensemble(self) -> Tensor:
        """After one Newton step towards a zero mean residual in each arm."""
        networks, now = self.networks, self.now
        means = self.sample.map(networks.raw_outcomes)
        residual = self.residual(means)
        mean, variance = mean_residuals(networks, now, now.weight, residual)
        derivative, _ = mean_residuals(networks, now, now.weight, networks.scale(self.outcome - residual))
        step = torch.where(mean**2 > variance, mean - variance / mean, 0)  # the non-negative garrotte
        networks.shifts.copy_((step / derivative).nan_to_num(0, 0, 0)[:, None])
        means = networks.shifted(means)
        networks.average_effects.copy_(collectives.average(means - networks.centre(means)))
        return means

    def _precision(self) -> Tensor:
        """One over each row's variance under the average treatment."""
        networks = self.networks
        usual = torch.zeros_like(networks.arm_codes[:, :1])

        def noise(values: Tensor) -> Tensor:
            # The median, because one member's spread can run away in a rare segment, which would mute it.
            by_member = networks.family.noise(networks.by_member(networks.embedding(values), usual))
            return by_member.median(0).values

        variance = self.sample.map(noise).square()
        typical = collectives.average(variance.clamp_min(1e-30).log()).exp()
        return 1 / (variance + WIDE.variance_floor * typical)
