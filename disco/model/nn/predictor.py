"""Abduction, action and reduction (Algorithm 2) on tensors. Every score comes from here."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from disco.data.weights import lineup_shares
from disco.model.inputs import Input, Slot, ramps_first
from disco.model.nn.abduction import AbductionNet, Trait
from disco.model.nn.action import ActionNet, LineupOffsets
from disco.model.nn.distilled import DistilledNet
from disco.model.nn.encoding import ColumnEncoder, PiecewiseLinear
from disco.model.nn.history import HistoryNet
from disco.model.nn.side import SideOutcome
from disco.model.nn.treatments import TreatmentCoder
from disco.model.nn.uncertainty import Uncertainty
from disco.model.nn.wide import WidePath
from disco.model.outcomes.family import Family, Forecast, LatentScore, Normal
from disco.model.seeding import seeded
from disco.model.spec import HistorySpec, ModelSpec

MIN_OVERLAP = 0.05  # of the usual chance of an arm, or of a random draw; with less, a user has no comparison


class Treated(NamedTuple):
    code: Tensor  # (width, rows)
    arm: Tensor  # the position of the arm, or of the nearest offer
    known: Tensor


class UserForecasts(NamedTuple):
    """What x says about each row."""

    embedding: Tensor
    has_x: Tensor
    forecasts: Forecast  # (arms, rows), calibrated
    correction: Tensor  # what Layer 2 adds to the ensemble's means


class Context(NamedTuple):
    """The embedding, projected for the trait encoder and for the loadings. It is the same under every arm."""

    for_traits: Tensor
    for_loadings: Tensor
    has_x: Tensor


class Predictor(nn.Module):
    """The encoders, both networks and their calibration."""

    shares: Tensor
    average_effects: Tensor
    slope: Tensor
    shifts: Tensor
    population_means: Tensor
    arm_codes: Tensor

    def __init__(self, spec: ModelSpec, slots: Sequence[Slot] | None = None, seed: int = 0) -> None:
        """`slots` are the values to encode: by default, just those that scoring reads."""
        super().__init__()
        self.spec, sizes = spec, spec.sizes
        self.encoder = ColumnEncoder(spec, slots or spec.slots)
        self.coder = TreatmentCoder(spec)
        self.family: Family = spec.family
        self.basis = PiecewiseLinear(spec.inputs, self.encoder.slots)
        t_width, arms = self.coder.arm_codes.shape
        with seeded(seed):
            self.abduction = AbductionNet(sizes, len(spec.inputs), t_width)
            self.action = ActionNet(sizes, t_width)
            self.history = self._history_net(spec.history) if spec.history else None
        # Two outputs for each arm: one is added to its mean, and one in proportion to the link's derivative.
        self.wide = WidePath(spec.wide, self.encoder.slots, 2 * arms) if spec.wide else None
        self.propensity = WidePath(spec.propensity, self.encoder.slots, arms) if spec.propensity else None
        self.coverage = WidePath(spec.coverage, self.encoder.slots, 1) if spec.coverage else None
        self.uncertainty = (
            Uncertainty(spec.uncertainty, spec.extremes, self.encoder.slots, arms - 1)
            if spec.uncertainty
            else None
        )
        self.sides = nn.ModuleList(SideOutcome(side, self.encoder.slots, arms) for side in spec.sides)
        lineups = torch.tensor(lineup_shares(spec.profile.treatment), dtype=torch.float32)
        self.lineup_offsets = LineupOffsets(sizes.members, lineups) if len(lineups) > 1 else None
        self.distilled = DistilledNet(len(spec.inputs), sizes.distilled, arms) if sizes.distilled else None
        self.register_buffer("arm_codes", self.coder.arm_codes, persistent=False)
        # Calibration, which changes nothing until `calibrate` sets it.
        self.register_buffer("shares", torch.full((arms, 1), 1 / arms))
        self.register_buffer("average_effects", torch.zeros(arms, 1))
        self.register_buffer("slope", torch.ones(()))
        self.register_buffer("shifts", torch.zeros(arms, 1))
        self.register_buffer("population_means", torch.zeros(arms, 1))

    @property
    def device(self) -> torch.device:
        return self.slope.device

    def changed(self, weights: Mapping[str, Tensor], **changes: object) -> Predictor:
        """A copy with these weights and these changes to its spec. It encodes the same slots."""
        copy = Predictor(self.spec.model_copy(update=changes), self.encoder.slots).to(self.device)
        copy.load_state_dict({**self.state_dict(), **weights})
        return copy

    def with_inputs(self, inputs: Sequence[Input]) -> Predictor:
        """A copy that reads other inputs. New ones start with no weight."""
        inputs = ramps_first(inputs)
        places = {each: position for position, each in enumerate(self.spec.inputs)}
        padded = nn.functional.pad(self.abduction.feature_encoder.selector.detach(), (0, 1))
        selector = padded[..., [places.get(each, -1) for each in inputs]]
        return self.changed({"abduction.feature_encoder.selector": selector}, inputs=inputs)

    def with_distilled(self, weights: Sequence[Tensor]) -> Predictor:
        widths = tuple(len(weight) for weight in weights[:-1])
        named = {f"distilled.weights.{depth}": weight for depth, weight in enumerate(weights)}
        return self.changed(named, sizes=self.spec.sizes.model_copy(update={"distilled": widths}))

    def with_history(self, spec: HistorySpec) -> Predictor:
        """A copy with a HistoryNet that has learned nothing yet."""
        with seeded(0):
            return self.changed(self._history_net(spec).state_dict(prefix="history."), history=spec)

    def _history_net(self, spec: HistorySpec) -> HistoryNet:
        periods = len(self.coder.treatment.periods) or 1
        return HistoryNet(spec, self.family, self.coder.arm_codes, periods)

    def for_scoring(self) -> Predictor:
        """A copy on the CPU that reads only the columns that it needs."""
        read = {name for name, _ in self.spec.slots}
        levels = {name: each for name, each in self.spec.rare_levels.items() if name in read}
        copy = Predictor(self.spec.model_copy(update={"rare_levels": levels}))
        copy.load_state_dict(self.state_dict())
        return copy

    def embedding(self, values: Tensor) -> Tensor:
        embedding: Tensor = self.abduction.feature_encoder(self.basis(values))
        return embedding

    def by_member(self, embedding: Tensor, code: Tensor) -> Forecast:
        return self.family.forecast(self.action.mechanism(embedding, code))

    def by_arm(self, embedding: Tensor) -> Forecast:
        """(arms, members, rows), before calibration."""
        forecasts = [self.by_member(embedding, code) for code in self.arm_codes.split(1, dim=1)]
        return Forecast(*(torch.stack(parts) for parts in zip(*forecasts, strict=True)))

    def raw_outcomes(self, values: Tensor) -> Tensor:
        """The ensemble's means (arms, rows), before calibration."""
        if self.distilled is None:
            return self.by_arm(self.embedding(values)).mean.mean(1)
        return self.family.unlink(self.distilled(self.basis(values)))

    def outcomes(self, values: Tensor) -> Tensor:
        """Layer 2: (arms, rows)."""
        return self.calibrated(self.raw_outcomes(values), values)

    def uplift_errors(self, values: Tensor, outcomes: Tensor) -> Tensor:
        """The deviation of the true uplift about that of these `outcomes`: (offers, rows)."""
        assert self.uncertainty
        centre = self.centre(outcomes)
        variance: Tensor = self.uncertainty(values, outcomes[1:] - outcomes[0], centre, self.scale(centre))
        return variance.sqrt()

    def users(self, values: Tensor, has_x: Tensor) -> UserForecasts:
        embedding = self.embedding(values)
        embedding = torch.where(has_x, embedding, self.abduction.absent_x)
        raw = Forecast(*(part.mean(1) for part in self.by_arm(embedding)))
        # Every layer is corrected to Layer 2's means, so that they all agree.
        layer_2 = self.calibrated(raw.mean, values) if self.distilled is None else self.outcomes(values)
        mean = torch.where(has_x, layer_2, self.population_means)
        return UserForecasts(embedding, has_x, raw._replace(mean=mean), mean - raw.mean)

    def propensities(self, values: Tensor) -> Tensor:
        """Each arm's chance given x: (arms, rows)."""
        logits = self.propensity(values) if self.propensity else values.new_zeros(1, values.shape[1])
        return (self.shares.log() + logits).softmax(0)

    def overlap(self, values: Tensor) -> Tensor:
        """Whether the log compared each offer with the control for such users: (offers, rows)."""
        enough = self.propensities(values) >= MIN_OVERLAP * self.shares
        both = enough[1:] & enough[:1]
        return both & (self.coverage(values) >= math.log(MIN_OVERLAP)) if self.coverage else both

    def centre(self, by_arm: Tensor) -> Tensor:
        """The average over the arms, by their shares."""
        return (self.shares * by_arm).sum(0)

    def shifted(self, means: Tensor) -> Tensor:
        return torch.addcmul(means, self.shifts, self.family.link_derivative(means))

    def calibrated(self, means: Tensor, values: Tensor) -> Tensor:
        """Shifts the ensemble's means, scales its differences in effect by `slope`, adds the wide path."""
        means = self.shifted(means)
        centre = self.centre(means)
        means = centre + torch.lerp(self.average_effects, means - centre, self.slope)
        if self.wide:
            plain, scaled = self.wide(values).chunk(2)
            means = torch.addcmul(means + plain, scaled, self.scale(centre))
        return self.in_range(means)

    def in_range(self, means: Tensor) -> Tensor:
        """Moving all arms together keeps an outcome in range without changing an uplift."""
        lowest, highest = self.family.bounds
        if lowest == -math.inf:
            return means
        means = means + (lowest - means.amin(0)).clamp_min(0) - (means.amax(0) - highest).clamp_min(0)
        return means.clamp(lowest, highest)

    def constant_effects(self) -> Tensor | None:
        """Each arm's effect, if the model gives every user the same."""
        if self.slope:
            return None
        effects = self.average_effects[:, 0]
        if self.wide:
            # (plain or scaled, arms, weights), of which the first plain one is the constant.
            weights = torch.cat([self.wide.weight, self.wide.levels.T], dim=1).unflatten(0, (2, -1))
            if weights.diff(dim=1).transpose(0, 1).flatten(1)[:, 1:].any():
                return None
            effects = effects + weights[0, :, 0]
        return effects

    def scale(self, centre: Tensor) -> Tensor:
        """How far a mean moves with its link, for users whose average outcome over the arms is `centre`."""
        return self.family.link_derivative(centre.clamp(*self.family.bounds))

    def forecast(self, users: UserForecasts, treated: Treated) -> Forecast:
        """Layer 1: the distribution at each row's own treatment, or at the average one where it has none."""
        raw = Forecast(*(part.mean(0) for part in self.by_member(users.embedding, treated.code)))
        own = users.correction.gather(0, treated.arm[None])[0]
        correction = torch.where(treated.known, own, self.centre(users.correction))
        return raw._replace(mean=(raw.mean + correction).clamp(*self.family.bounds))

    def context(self, embedding: Tensor, has_x: Tensor) -> Context:
        standard = self.abduction.standardise(embedding, has_x).flatten(0, 1)[None]
        return Context(
            self.abduction.trait_encoder.context(standard), self.action.loadings.context(standard), has_x
        )

    def trait(self, context: Context, treated: Treated, score: LatentScore, has_y: Tensor) -> Trait:
        """The trait's posterior: the exact update for a normal score, and what the network adds to it."""
        has_x = context.has_x
        loadings = self.action.loadings(context.for_loadings, has_x, treated.code)
        residual, score_variance = score.moments()
        summary = torch.stack([residual, residual.abs(), residual.tanh(), score_variance, (~has_x).float()])
        trait_encoder = self.abduction.trait_encoder
        y = torch.where(has_y, summary.clamp(-8, 8), trait_encoder.absent_y)
        shift, log_stretch = trait_encoder(context.for_traits, treated.code, treated.known, y)
        variance = (1 - loadings**2 * (1 - score_variance) * has_y) * torch.exp(2 * log_stretch.clamp(-3, 2))
        return Trait(loadings * residual * has_y + shift, variance)

    def belief(self, context: Context, trait: Trait, code: Tensor) -> Normal:
        """Layer 3: the distribution of the score on a re-run under `code`, with fresh luck."""
        loadings = self.action.loadings(context.for_loadings, context.has_x, code)
        variance = 1 + (loadings**2 * (trait.variance - 1)).sum(0)
        return Normal((loadings * trait.mean).sum(0), variance.clamp_min(1e-4).sqrt())
