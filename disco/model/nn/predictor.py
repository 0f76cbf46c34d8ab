"""Abduction, action and reduction (Algorithm 2) on tensors. Every score comes from here."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from disco.data.profile import Profile
from disco.data.weights import lineup_shares
from disco.model.nn.distilled import Shortcut
from disco.model.nn.encoding import Basis, Encoder, Input, Slot, in_basis_order, slots_of
from disco.model.nn.networks import AbductionNet, ActionNet, LineupOffsets, Trait
from disco.model.nn.treatments import TreatmentCoder
from disco.model.outcomes.family import Family, Forecast, Normal, Score, family_of


class Blueprint(BaseModel, frozen=True):
    """All that is needed to build the networks again."""

    profile: Profile
    inputs: tuple[Input, ...]
    members: int
    shortcut: tuple[int, ...] = ()  # the width of each of its layers, if there is one


class Treated(NamedTuple):
    code: Tensor  # (width, rows)
    arm: Tensor  # the position of the arm, or of the nearest offer
    known: Tensor


class Users(NamedTuple):
    """What x says about each row."""

    portrait: Tensor
    has_x: Tensor
    forecasts: Forecast  # (arms, rows), calibrated
    correction: Tensor  # what Layer 2 adds to the ensemble's means


class Context(NamedTuple):
    """The portrait, as the two networks that deal in traits see it. It is the same under every arm."""

    for_reader: Tensor
    for_loadings: Tensor
    has_x: Tensor


class Predictor(nn.Module):
    shares: Tensor
    average_effects: Tensor
    slope: Tensor
    shifts: Tensor
    population_means: Tensor
    arm_codes: Tensor

    def __init__(self, blueprint: Blueprint, slots: Sequence[Slot] | None = None) -> None:
        """`slots` are the values to encode: by default, just those that the inputs read."""
        super().__init__()
        profile = blueprint.profile
        self.blueprint = blueprint
        self.encoder = Encoder(profile.features, slots or slots_of(blueprint.inputs))
        self.coder = TreatmentCoder(profile.treatment)
        self.family: Family = family_of(profile.outcome)
        self.basis = Basis(blueprint.inputs, self.encoder.slots)
        t_width, arms = self.coder.arm_codes.shape
        self.abduction = AbductionNet(blueprint.members, len(blueprint.inputs), t_width)
        self.action = ActionNet(blueprint.members, t_width)
        lineups = torch.tensor(lineup_shares(profile.treatment), dtype=torch.float32)
        self.lineup_offsets = LineupOffsets(blueprint.members, lineups) if len(lineups) > 1 else None
        self.shortcut = (
            Shortcut(len(blueprint.inputs), blueprint.shortcut, arms) if blueprint.shortcut else None
        )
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

    def with_inputs(self, inputs: Sequence[Input], slots: Sequence[Slot] | None = None) -> "Predictor":
        """A copy that reads other inputs. New ones start with no weight."""
        inputs = in_basis_order(inputs)
        copy = Predictor(self.blueprint.model_copy(update={"inputs": inputs}), slots).to(self.device)
        places = {each: position for position, each in enumerate(self.blueprint.inputs)}
        padded = nn.functional.pad(self.abduction.portraitist.selector.detach(), (0, 1))
        selector = padded[..., [places.get(each, -1) for each in inputs]]
        copy.load_state_dict(self.state_dict() | {"abduction.portraitist.selector": selector})
        return copy

    def with_shortcut(self, weights: Sequence[Tensor]) -> "Predictor":
        widths = tuple(len(weight) for weight in weights[:-1])
        copy = Predictor(self.blueprint.model_copy(update={"shortcut": widths}))
        named = {f"shortcut.weights.{depth}": weight for depth, weight in enumerate(weights)}
        copy.load_state_dict(self.state_dict() | named)
        return copy

    def portrait(self, values: Tensor) -> Tensor:
        portrait: Tensor = self.abduction.portraitist(self.basis(values))
        return portrait

    def by_member(self, portrait: Tensor, code: Tensor) -> Forecast:
        return self.family.forecast(self.action.mechanism(portrait, code))

    def by_arm(self, portrait: Tensor) -> Forecast:
        """(arms, members, rows), before calibration."""
        forecasts = [self.by_member(portrait, code) for code in self.arm_codes.split(1, dim=1)]
        return Forecast(*(torch.stack(parts) for parts in zip(*forecasts, strict=True)))

    def raw_outcomes(self, values: Tensor) -> Tensor:
        """The ensemble's means (arms, rows), before calibration."""
        if self.shortcut is None:
            return self.by_arm(self.portrait(values)).mean.mean(1)
        return self.family.unlink(self.shortcut(self.basis(values)))

    def outcomes(self, values: Tensor) -> Tensor:
        """Layer 2: (arms, rows)."""
        return self.calibrated(self.raw_outcomes(values))

    def users(self, values: Tensor, has_x: Tensor) -> Users:
        portrait = self.portrait(values)
        portrait = torch.where(has_x, portrait, self.abduction.absent_x)
        raw = Forecast(*(part.mean(1) for part in self.by_arm(portrait)))
        # Every layer is corrected to Layer 2's means, so that they all agree.
        layer_2 = self.calibrated(raw.mean) if self.shortcut is None else self.outcomes(values)
        mean = torch.where(has_x, layer_2, self.population_means)
        return Users(portrait, has_x, raw._replace(mean=mean), mean - raw.mean)

    def calibrated(self, means: Tensor) -> Tensor:
        means = torch.addcmul(means, self.shifts, self.family.lever(means))
        centre = (self.shares * means).sum(0)
        means = centre + torch.lerp(self.average_effects, means - centre, self.slope)
        lowest, highest = self.family.bounds
        if lowest == -math.inf:
            return means
        # Moving all arms together keeps an outcome in range without changing an uplift.
        means = means + (lowest - means.amin(0)).clamp_min(0) - (means.amax(0) - highest).clamp_min(0)
        return means.clamp(lowest, highest)

    def forecast(self, users: Users, treated: Treated) -> Forecast:
        """Layer 1: the distribution at each row's own treatment, or at the average one where it has none."""
        raw = Forecast(*(part.mean(0) for part in self.by_member(users.portrait, treated.code)))
        correction = torch.where(
            treated.known,
            users.correction.gather(0, treated.arm[None])[0],
            (self.shares * users.correction).sum(0),
        )
        return raw._replace(mean=(raw.mean + correction).clamp(*self.family.bounds))

    def context(self, portrait: Tensor, has_x: Tensor) -> Context:
        standard = self.abduction.standardise(portrait, has_x).flatten(0, 1)[None]
        return Context(self.abduction.reader.context(standard), self.action.loadings.context(standard), has_x)

    def trait(self, context: Context, treated: Treated, score: Score, has_y: Tensor) -> Trait:
        """The trait's posterior: the exact update for a normal score, and what the network adds to it."""
        has_x = context.has_x
        loadings = self.action.loadings(context.for_loadings, has_x, treated.code)
        surprise, doubt = score.moments()
        signs = torch.stack([surprise, surprise.abs(), surprise.tanh(), doubt, (~has_x).float()]).clamp(-8, 8)
        reader = self.abduction.reader
        shift, log_stretch = reader(
            context.for_reader, treated.code, treated.known, torch.where(has_y, signs, reader.absent_y)
        )
        variance = (1 - loadings**2 * (1 - doubt) * has_y) * torch.exp(2 * log_stretch.clamp(-3, 2))
        return Trait(loadings * surprise * has_y + shift, variance)

    def belief(self, context: Context, trait: Trait, code: Tensor) -> Normal:
        """Layer 3: the distribution of the score on a re-run under `code`, with fresh luck."""
        loadings = self.action.loadings(context.for_loadings, context.has_x, code)
        variance = 1 + (loadings**2 * (trait.variance - 1)).sum(0)
        return Normal((loadings * trait.mean).sum(0), variance.clamp_min(1e-4).sqrt())
