"""AbductionNet's reading of a history: assumed density filtering of traits that drift.

The traits u are standard normal, and each follows an Ornstein-Uhlenbeck process at a rate of its own. An
exposure's latent score is `shift + loadings . u + luck`, with variance 1 about the shift. For an outcome that
shows its score this is the Kalman filter. Rows are on the last axis.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from disco.model.nn.layers import Dense
from disco.model.outcomes.family import Family, LatentScore, Normal
from disco.model.spec import HistorySpec

HALF_LIVES = (1, 6, torch.inf)  # of the running counts, in usual gaps between exposures
HIDDEN = 16
MAX_LOG_STRENGTH = 3

# The first terms of the loadings. One for each part of the treatment's code follows.
ALWAYS, LEVEL, NOISE, DOSE, EFFECT, DOSE_BY_LEVEL, SHARED_LOADINGS = range(7)
RECENT, COUNTS = 2 + 2 * len(HALF_LIVES), 1 + 3 * len(HALF_LIVES)  # the sizes of two parts of the context


class Traits(NamedTuple):
    """A normal posterior. Zeros are the prior."""

    mean: Tensor  # (traits, rows)
    explained: Tensor  # (traits, traits, rows): the prior's covariance less the posterior's


class Running(NamedTuple):
    sums: Tensor  # (half-lives, arms + 2, rows): of each arm, of offers, and of surprises
    time: Tensor  # so that a change with the calendar is not taken for one with the counts


class Past(NamedTuple):
    """All that a row's history says, as of that row's time."""

    traits: Traits
    running: Running
    period: Tensor


class Offered(NamedTuple):
    """A treatment for each row, with what the features say of it."""

    given: Tensor  # (width, rows): its code, less the control's
    arm: Tensor
    effect: Tensor  # (parts, rows): how far it moves each latent score
    level: Tensor  # the mean under the control, on the link's scale
    noise: Tensor  # the log of the outcome's deviation


class Terms(NamedTuple):
    """What the loadings and the shift of each row's score depend on."""

    effect: Tensor
    of_user: Tensor  # 1, their level, and their noise
    of_offer: Tensor  # all zero for the control
    recent: Tensor  # how often the user came and was offered something, their last surprise, the time
    counts: Tensor  # the time, and the counts of exposures, of offers, and of this offer


class Reading(NamedTuple):
    """How each row's score follows from the traits."""

    loadings: Tensor  # (parts, traits, rows); their squares sum to the share of the score that is trait
    shift: Tensor  # (parts, rows)


class HistoryNet(nn.Module):
    context_range: Tensor
    context_units: Tensor
    usual_shifts: Tensor
    half_lives: Tensor
    trust: Tensor

    def __init__(self, spec: HistorySpec, family: Family, arm_codes: Tensor, periods: int) -> None:
        super().__init__()
        self.spec, self.direction, parts = spec, family.direction, family.parts
        width, arms = arm_codes.shape
        self.unit_dose = float((arm_codes[:, 1:] - arm_codes[:, :1]).norm(dim=0).mean().clamp_min(1e-6))
        self.loadings = nn.Parameter(torch.zeros(parts, spec.traits, SHARED_LOADINGS + width))
        self.log_rates = nn.Parameter(torch.zeros(spec.traits, 1))  # of fading, in each usual gap
        self.shifts = nn.Parameter(torch.zeros(parts, 2 * RECENT))
        # Offers may wear off: counts set the log of their strength, which scales every response.
        self.wear = nn.Parameter(torch.zeros(COUNTS))
        # Where the outcomes stand from the forecasts, for all users alike. That is no evidence about one.
        self.arm_offsets = nn.Parameter(torch.zeros(2, parts, 1 + width))  # for drawn rows, and by rule
        self.period_offsets = nn.Parameter(torch.zeros(parts, periods))
        self.log_luck = nn.Parameter(torch.zeros(parts, 1))  # or a wrong spread would pass for a trait
        # What traits that are not normal add to the posterior's mean.
        self.bend = nn.Sequential(
            Dense(1, 2 * spec.traits, HIDDEN, gain=2), nn.SiLU(), Dense(1, HIDDEN, spec.traits, gain=0)
        )
        self.register_buffer("context_range", torch.zeros(2, 3 + RECENT + COUNTS, 1))
        self.register_buffer("context_units", torch.ones_like(self.context_range))  # a centre and a scale
        self.register_buffer("usual_shifts", torch.zeros(parts, arms))
        self.register_buffer("trust", torch.ones(()))  # the share of its differences in uplift that count
        half_lives = spec.usual_gap * torch.tensor(HALF_LIVES)[:, None, None]
        self.register_buffer("half_lives", half_lives, persistent=False)

    @property
    def shifts_everyone(self) -> bool:
        """Whether a user with no past differs from the average row, as when offers wear off."""
        return bool(self.shifts.any() or self.wear.any())

    def dose(self, offered: Offered) -> Tensor:
        """0 for the control and 1 for a named offer."""
        dose: Tensor = offered.given.square().sum(0).sqrt() / self.unit_dose
        return dose

    def counted(self, offered: Offered, surprise: Tensor) -> Tensor:
        """What each exposure adds to the running sums."""
        arms = nn.functional.one_hot(offered.arm, self.usual_shifts.shape[1]).T
        return torch.cat([arms, self.dose(offered)[None], surprise[None]])

    def counts_left(self, days: Tensor) -> Tensor:
        return torch.exp2(-days / self.half_lives)

    def context(self, offered: Offered, running: Running) -> Tensor:
        """The offer's effect, the user's level and noise, and then `Terms.recent` and `Terms.counts`."""
        counts, time = running.sums, running.time[None]
        arms = counts[:, :-2]
        visits, offers = arms.sum(1), counts[:, -2]
        same = arms.gather(1, offered.arm.expand(len(arms), 1, -1))[:, 0]
        first = torch.stack([self.direction * offered.effect[0], offered.level, offered.noise, counts[0, -1]])
        return torch.cat([first, visits.log1p(), offers.log1p(), time, time, visits, offers, same])

    def terms(self, offered: Offered, running: Running) -> Terms:
        centre, scale = self.context_units
        context = (self.context(offered, running).clamp(*self.context_range) - centre) / scale
        effect, level, noise, recent, counted = context.split([1, 1, 1, RECENT, COUNTS])
        dose = self.dose(offered)[None]
        return Terms(
            effect=offered.effect,
            of_user=torch.cat([torch.ones_like(dose), level, noise]),
            of_offer=torch.cat([dose, effect, dose * level, offered.given]),
            recent=torch.cat([recent, dose * recent]),
            counts=counted,
        )

    def read(self, terms: Terms) -> Reading:
        strength = (self.wear @ terms.counts).clamp_max(MAX_LOG_STRENGTH).exp()
        raw = self.loadings @ torch.cat([terms.of_user, terms.of_offer * strength])
        shift = self.shifts @ terms.recent + terms.effect * (strength - 1)
        return Reading(raw * (1 + raw.square().sum(1, keepdim=True)).rsqrt(), shift)

    def centred(self, score: LatentScore, offered: Offered, period: Tensor, by_rule: Tensor) -> LatentScore:
        """Each score, less what all such rows share. A rule may have picked users for their level."""
        drawn, ruled = self.arm_offsets[..., :1] + self.arm_offsets[..., 1:] @ offered.given
        by_arm = torch.where(by_rule, ruled, drawn)
        return score.less(by_arm + self.period_offsets.index_select(1, period))

    def luck(self, loadings: Tensor, score: LatentScore) -> Tensor:
        """Its variance, (parts, rows). Only an outcome that shows its score has a spread to correct."""
        return _share_of_luck(loadings) * torch.exp(self.log_luck * (score.side == 0))

    def traits_left(self, days: Tensor) -> Tensor:
        """(traits, rows): each trait's correlation with itself, this many days later."""
        return torch.exp(-self.log_rates.exp() * (days / self.spec.usual_gap))

    def belief(self, traits: Traits, offered: Offered, running: Running, *, known: bool = False) -> Normal:
        """The distribution of the scores (parts, rows). With `known`, as if the traits were certain."""
        loadings, shift = self.read(self.terms(offered, running))
        luck = _share_of_luck(loadings)
        belief = project(self.bent(traits), loadings, luck)
        deviation = luck.sqrt() if known else belief.deviation
        return Normal(belief.mean + shift - self.usual_shifts[:, offered.arm], deviation)

    def bent(self, traits: Traits) -> Traits:
        summary = torch.cat([self.direction * traits.mean, traits.explained.diagonal().T])[None]
        change = self.bend(summary) - self.bend(summary.new_zeros(1, summary.shape[1], 1))
        return traits._replace(mean=traits.mean + self.direction * change[0])


def fade(traits: Traits, left: Tensor) -> Traits:
    return Traits(traits.mean * left, traits.explained * (left[:, None] * left))


def project(traits: Traits, loadings: Tensor, luck: Tensor) -> Normal:
    """The distribution of `loadings . u + luck`."""
    uncertain = ((loadings - (traits.explained * loadings[:, None]).sum(2)) * loadings).sum(1)
    return Normal((loadings * traits.mean).sum(1), (uncertain + luck).clamp_min(1e-4).sqrt())


def update(traits: Traits, loadings: Tensor, lucks: Tensor, score: LatentScore, weight: Tensor) -> Traits:
    """The normal with the posterior's moments after one more outcome, whose parts each count by `weight`."""
    mean, explained = traits
    for loading, luck, edge, side, share in zip(loadings, lucks, *score, weight, strict=True):
        covariance = loading - (explained * loading).sum(1)
        uncertain = (loading * covariance).sum(0)
        deviation = (uncertain + luck).clamp_min(1e-4).sqrt()
        surprise, spread = LatentScore((edge - (loading * mean).sum(0)) / deviation, side).moments()
        gain = share / (share * uncertain + luck)
        mean = torch.addcmul(mean, covariance, gain * surprise * deviation)
        explained = torch.addcmul(explained, covariance[:, None], covariance * (gain * (1 - spread)))
    return Traits(mean, explained)


def _share_of_luck(loadings: Tensor) -> Tensor:
    return (1 - loadings.square().sum(1)).clamp_min(1e-4)
