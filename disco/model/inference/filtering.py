"""Runs HistoryNet along many users' exposures at once, in time that grows with the exposures."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from disco.data.history import Visits, last_closed, shares
from disco.data.weights import periods_of
from disco.model.inference.evidence import Evidence, Log
from disco.model.nn.history import HistoryNet, Offered, Past, Reading, Running, Terms, Traits, fade, update
from disco.model.nn.predictor import Predictor, Treated, UserForecasts
from disco.model.outcomes.family import Forecast, LatentScore

MAX_EDGE = 8  # so that one freak outcome cannot outweigh a whole history


class Observed(NamedTuple):
    """Exposures as HistoryNet reads them."""

    offered: Offered
    score: LatentScore  # (parts, rows)
    seen: Tensor  # (parts, rows)

    @classmethod
    def of(cls, predictor: Predictor, users: UserForecasts, evidence: Evidence) -> Observed:
        family, treated = predictor.family, evidence.treated
        forecast = predictor.forecast(users, treated)
        score, seen = family.part_scores(forecast, family.winsorise(evidence.outcome.nan_to_num(0, 0, 0)))
        return cls(
            offer(predictor, users, treated, forecast),
            score._replace(edge=score.edge.clamp(-MAX_EDGE, MAX_EDGE)),
            seen & treated.known & evidence.outcome.isfinite(),
        )


class Lookback(NamedTuple):
    """From some rows to the last exposure in the past of each."""

    last: Tensor  # a row of `Sequences`
    age: Tensor  # in days
    known: Tensor
    time: Tensor


def offer(predictor: Predictor, users: UserForecasts, treated: Treated, forecast: Forecast) -> Offered:
    family, control = predictor.family, Forecast(*(part[0] for part in users.forecasts))
    before, after = (
        family.part_scores(each, control.mean / control.chance)[0] for each in (control, forecast)
    )
    return Offered(
        given=treated.code - predictor.arm_codes[:, :1],
        arm=treated.arm,
        effect=(before.edge - after.edge).clamp(-MAX_EDGE, MAX_EDGE),
        level=family.link(control.mean),
        noise=family.noise(forecast).clamp_min(1e-30).log(),
    )


def every_arm(predictor: Predictor, users: UserForecasts) -> list[Offered]:
    everyone = torch.ones_like(users.has_x)
    forecasts = (Forecast(*parts) for parts in zip(*users.forecasts, strict=True))
    return [
        offer(predictor, users, Treated(code * everyone, arm * everyone, everyone), forecast)
        for arm, (code, forecast) in enumerate(
            zip(predictor.arm_codes.split(1, dim=1), forecasts, strict=True)
        )
    ]


class Sequences:
    """A log laid out in steps: every user's first exposure, then every second one, and so on.

    Users with longer histories come first, so each step continues the first few rows of the one before.
    """

    def __init__(self, predictor: Predictor, net: HistoryNet, log: Log) -> None:
        self.net, self.visits, self.device = net, log.visits, predictor.device
        self.window, self.treatment = predictor.spec.profile.window, predictor.coder.treatment
        position, lengths = log.visits.positions(), log.visits.lengths()
        self.order = np.lexsort((-np.repeat(lengths, lengths), position))
        self.places, self.sizes = np.argsort(self.order), np.bincount(position).tolist()

        evidence = log.evidence.part(self.order, self.device)
        self.users = predictor.users(evidence.values, evidence.has_x)
        self.observed = Observed.of(predictor, self.users, evidence)
        as_exposure, as_outcome = (self._laid_out(each) for each in shares(log.visits, self.window))
        self.weight = as_outcome * self.observed.seen
        self.gaps = self._laid_out(np.where(position > 0, log.visits.gaps(), 0))
        self.period = self._periods(log.visits.take(self.order))
        self.by_rule = torch.from_numpy(log.by_rule[self.order]).to(self.device)
        self.own_past = self.look_back(log.visits.take(self.order))

        added = as_exposure * net.counted(self.observed.offered, self.observed.score.moments()[0][0])
        left = net.counts_left(self.gaps)
        start = added.new_zeros(len(left), len(added), 1)
        [self._counts] = _scan(
            lambda sums, kept, new: [sums * kept + new], [start], [left, added], self.sizes
        )

    def look_back(self, asked: Visits) -> Lookback:
        last = last_closed(self.visits, asked, self.window)
        # The data says nothing of shorter gaps, and a trait that fades within one passes for luck.
        age = np.fmax(asked.time - self.visits.time[last], self.net.spec.shortest_gap)
        parts = self.places[last], age.astype(np.float32), last >= 0, asked.time.astype(np.float32)
        return Lookback(*(torch.from_numpy(part).to(self.device) for part in parts))

    def running_at(self, back: Lookback) -> Running:
        return Running(
            self._counts[..., back.last] * (self.net.counts_left(back.age) * back.known), back.time
        )

    def terms(self) -> Terms:
        return self.net.terms(self.observed.offered, self.running_at(self.own_past))

    def scores(self) -> LatentScore:
        return self.net.centred(self.observed.score, self.observed.offered, self.period, self.by_rule)

    def filtered(self, reading: Reading, score: LatentScore) -> Traits:
        """The posterior just after each exposure."""

        def step(mean: Tensor, explained: Tensor, left: Tensor, *exposure: Tensor) -> Traits:
            loadings, luck, edge, side, weight = exposure
            return update(
                fade(Traits(mean, explained), left), loadings, luck, LatentScore(edge, side), weight
            )

        traits, luck = self.net.spec.traits, self.net.luck(reading.loadings, score)
        prior = [self.gaps.new_zeros(traits, 1), self.gaps.new_zeros(traits, traits, 1)]
        inputs = [
            self.net.traits_left(self.gaps),
            reading.loadings,
            luck,
            *score.less(reading.shift),
            self.weight,
        ]
        return Traits(*_scan(step, prior, inputs, self.sizes))

    def traits_at(self, filtered: Traits, back: Lookback) -> Traits:
        last = Traits(*(part.gather(-1, back.last.expand(*part.shape[:-1], -1)) for part in filtered))
        return fade(last, self.net.traits_left(back.age) * back.known)

    def pasts(self) -> Callable[[Visits], Past]:
        """Filters the log once, and returns the way to any row's past."""
        filtered = self.filtered(self.net.read(self.terms()), self.scores())

        def past(asked: Visits) -> Past:
            back = self.look_back(asked)
            return Past(self.traits_at(filtered, back), self.running_at(back), self._periods(asked))

        return past

    def _periods(self, visits: Visits) -> Tensor:
        return torch.from_numpy(periods_of(self.treatment, visits.time)).to(self.device)

    def _laid_out(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values[self.order], dtype=torch.float32, device=self.device)


def no_past(predictor: Predictor, net: HistoryNet, asked: Visits) -> Past:
    time = torch.tensor(asked.time, dtype=torch.float32, device=predictor.device)
    traits, rows = net.spec.traits, len(time)
    return Past(
        Traits(time.new_zeros(traits, rows), time.new_zeros(traits, traits, rows)),
        Running(time.new_zeros(len(net.half_lives), len(predictor.shares) + 2, rows), time),
        torch.from_numpy(periods_of(predictor.coder.treatment, asked.time)).to(predictor.device),
    )


def _scan(
    step: Callable[..., Sequence[Tensor]], state: Sequence[Tensor], inputs: Sequence[Tensor], sizes: list[int]
) -> list[Tensor]:
    """The state after every row, where `step` takes the state before and the rows' inputs."""
    states = []
    for size, *parts in zip(sizes, *(each.split(sizes, dim=-1) for each in inputs), strict=True):
        state = step(*(each if each.shape[-1] <= size else each[..., :size] for each in state), *parts)
        states.append(state)
    return [torch.cat(parts, dim=-1) for parts in zip(*states, strict=True)]
