"""What each phase of training minimises. Each maps row numbers to losses (members, rows)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from disco.model.nn.predictor import Predictor, Treated
from disco.model.outcomes.family import Forecast, Normal, Score
from disco.model.training.examples import CHUNK, Examples

Loss = Callable[[Tensor], Tensor]

PAPER_WEIGHTS = (1, 1, 5, 5)  # for the evidence [x, t, y], [x, y], [x, t] and [x]
PARTIAL_SHARE = 0.25


def outcome_likelihood(predictor: Predictor, examples: Examples, evenness: float) -> Loss:
    """Of y given x and t.

    Plain likelihood can explain a hard region away as noise, and then never learn its mean. `evenness`
    gives noisy rows back some of their pull on the mean: none at 0, and as in least squares at 1.
    """

    def loss(rows: Tensor) -> Tensor:
        now = examples.now.take(rows)
        portrait = predictor.portrait(examples.values.index_select(0, rows).T)
        parameters = now.parameters(predictor, portrait)
        log_spread = parameters.log_spread.detach().clamp(-4, 2)
        pull = torch.exp(2 * evenness * (log_spread - log_spread.mean(1, keepdim=True)))
        # The same value, with a gradient `pull` times as large.
        location = torch.lerp(parameters.location.detach(), parameters.location, pull)
        return predictor.family.loss(parameters._replace(location=location), now.outcome)

    return loss


def outcome_means(predictor: Predictor, examples: Examples) -> Loss:
    """Fits E[y | x, t] without relying on the family's shape."""

    def loss(rows: Tensor) -> Tensor:
        now, portrait = examples.now.take(rows), predictor.portrait(examples.values.index_select(0, rows).T)
        return predictor.family.mean_loss(now.parameters(predictor, portrait), now.outcome)

    return loss


def change_in_means(before: Predictor, after: Predictor, examples: Examples) -> Loss:
    """The loss after less the loss before, at the same spread: a better spread gives no better uplift."""

    def loss(rows: Tensor) -> Tensor:
        now, values = examples.now.take(rows), examples.values.index_select(0, rows).T
        old, new = (now.parameters(each, each.portrait(values)) for each in (before, after))
        new = new._replace(log_spread=old.log_spread)
        return after.family.loss(new, now.outcome) - before.family.loss(old, now.outcome)

    return loss


def population_likelihood(predictor: Predictor, examples: Examples) -> Loss:
    """Of y given t alone, which trains the bias that stands in for x."""

    def loss(rows: Tensor) -> Tensor:
        now, portrait = examples.now.take(rows), predictor.abduction.absent_x.expand(-1, -1, len(rows))
        return predictor.family.loss(now.parameters(predictor, portrait), now.outcome)

    return loss


class Pairs(NamedTuple):
    """Two exposures of one user, each reduced to its normal score. Rows are on the last axis."""

    row: Tensor
    portrait: Tensor
    has_x: Tensor
    code: Tensor
    has_t: Tensor
    score: Tensor
    next_code: Tensor
    next_score: Tensor


@torch.no_grad()
def pairs_of(predictor: Predictor, examples: Examples, rows: Tensor) -> Pairs:
    """The pairs that start at `rows`, then some of them again with x, t or both hidden."""
    again = rows[: int(PARTIAL_SHARE * len(rows))]
    hidden = torch.cat([torch.zeros_like(rows), torch.arange(len(again), device=rows.device) % 3 + 1])
    parts = []
    for part, hide in zip(torch.cat([rows, again]).split(CHUNK), hidden.split(CHUNK), strict=True):
        has_x, has_t = hide % 2 == 0, hide < 2
        now, following = examples.now.take(part), examples.following.take(part)
        users = predictor.users(examples.values[part].T, has_x)
        treated = Treated(now.code.T * has_t, now.arm, has_t)
        score = predictor.family.score(predictor.forecast(users, treated), now.outcome)
        next_score = predictor.family.score(predictor.forecast(users, following.treated), following.outcome)
        parts.append(
            (
                part,
                users.portrait,
                has_x,
                treated.code,
                has_t,
                torch.stack(score),
                following.code.T,
                torch.stack(next_score),
            )
        )
    return Pairs(*(torch.cat(pieces, dim=-1) for pieces in zip(*parts, strict=True)))


def next_exposure_likelihood(predictor: Predictor, pairs: Pairs) -> Loss:
    """Of a user's next outcome, given this one. No evidence is its own target, so copying cannot pay."""
    # Rows first, so that a batch is gathered from whole lines of memory.
    stored = [part.movedim(-1, 0).contiguous() for part in pairs]

    def loss(rows: Tensor) -> Tensor:
        batch = Pairs(*(part.index_select(0, rows).movedim(0, -1) for part in stored))
        treated = Treated(batch.code, rows, batch.has_t)
        context = predictor.context(batch.portrait, batch.has_x)
        trait = predictor.trait(context, treated, Score(*batch.score), torch.ones_like(batch.has_x))
        belief = predictor.belief(context, trait, batch.next_code)
        return Score(*batch.next_score).loss(belief)[None]

    return loss


def paper_loss(predictor: Predictor, examples: Examples) -> Loss:
    """Eq. 10: the squared error of a sampled answer, from evidence that may hold the answer."""
    family, unit = predictor.family, predictor.blueprint.profile.outcome.values.deviation or 1.0

    def loss(rows: Tensor) -> Tensor:
        now = examples.now.take(rows)
        portrait = predictor.portrait(examples.values.index_select(0, rows).T)
        present = torch.ones_like(rows, dtype=torch.bool)
        given = Treated(now.code.T, now.arm, present)
        forecast = Forecast(*(part.mean(0) for part in family.forecast(now.parameters(predictor, portrait))))
        context, answers = predictor.context(portrait, present), []
        for treated in (given, Treated(given.code * 0, given.arm, ~present)):
            with torch.no_grad():
                expected = Forecast(*(part.mean(0) for part in predictor.by_member(portrait, treated.code)))
                score = family.score(expected, now.outcome)
            trait = predictor.trait(context, treated, score, present)
            drawn = trait.mean + trait.variance.sqrt() * torch.randn_like(trait.mean)
            unit_belief: Normal = predictor.belief(
                context, trait._replace(mean=drawn, variance=drawn * 0), given.code
            )
            answers.append(family.expectation(forecast, unit_belief))
        errors = (((answer - now.outcome) / unit) ** 2 for answer in [*answers, forecast.mean, forecast.mean])
        return torch.stack([weight * error for weight, error in zip(PAPER_WEIGHTS, errors, strict=True)]).sum(
            0
        )[None]

    return loss
