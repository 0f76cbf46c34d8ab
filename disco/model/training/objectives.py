"""What each phase of training minimises. Each maps row numbers to losses (members, rows)."""

from collections.abc import Callable

import torch
from torch import Tensor

from disco.model.nn.predictor import Predictor, Treated
from disco.model.outcomes.family import Forecast, Normal
from disco.model.training.examples import Examples

Loss = Callable[[Tensor], Tensor]

PAPER_WEIGHTS = (1, 1, 5, 5)  # for the evidence [x, t, y], [x, y], [x, t] and [x]


def outcome_likelihood(predictor: Predictor, examples: Examples, beta: float) -> Loss:
    """The beta-NLL of y given x and t: each row's gradient on the mean is scaled by its variance^beta.

    At beta = 0 a network can explain a hard region as noise and never learn its mean. 1 is least squares.
    """

    def loss(rows: Tensor) -> Tensor:
        now = examples.now.take(rows)
        embedding = predictor.embedding(examples.values.index_select(0, rows).T)
        parameters = now.parameters(predictor, embedding)
        log_spread = parameters.log_spread.detach().clamp(-4, 2)
        scale = torch.exp(2 * beta * (log_spread - log_spread.mean(1, keepdim=True)))
        # The same value, with a gradient `scale` times as large.
        location = torch.lerp(parameters.location.detach(), parameters.location, scale)
        return predictor.family.loss(parameters._replace(location=location), now.outcome)

    return loss


def outcome_means(predictor: Predictor, examples: Examples) -> Loss:
    """Fits E[y | x, t] without relying on the family's shape."""

    def loss(rows: Tensor) -> Tensor:
        now, embedding = examples.now.take(rows), predictor.embedding(examples.values.index_select(0, rows).T)
        return predictor.family.mean_loss(now.parameters(predictor, embedding), now.outcome)

    return loss


def change_in_means(before: Predictor, after: Predictor, examples: Examples) -> Loss:
    """The loss after less the loss before, at the same spread: a better spread gives no better uplift."""

    def loss(rows: Tensor) -> Tensor:
        now, values = examples.now.take(rows), examples.values.index_select(0, rows).T
        old, new = (now.parameters(each, each.embedding(values)) for each in (before, after))
        new = new._replace(log_spread=old.log_spread)
        return after.family.loss(new, now.outcome) - before.family.loss(old, now.outcome)

    return loss


def population_likelihood(predictor: Predictor, examples: Examples) -> Loss:
    """Of y given t alone, which trains the bias that stands in for x."""

    def loss(rows: Tensor) -> Tensor:
        now, embedding = examples.now.take(rows), predictor.abduction.absent_x.expand(-1, -1, len(rows))
        return predictor.family.loss(now.parameters(predictor, embedding), now.outcome)

    return loss


def paper_loss(predictor: Predictor, examples: Examples) -> Loss:
    """Eq. 10: the squared error of a sampled answer, from evidence that may hold the answer."""
    family, unit = predictor.family, predictor.spec.profile.outcome.values.deviation or 1.0

    def loss(rows: Tensor) -> Tensor:
        now = examples.now.take(rows)
        embedding = predictor.embedding(examples.values.index_select(0, rows).T)
        present = torch.ones_like(rows, dtype=torch.bool)
        given = Treated(now.code.T, now.arm, present)
        forecast = Forecast(*(part.mean(0) for part in family.forecast(now.parameters(predictor, embedding))))
        context, answers = predictor.context(embedding, present), []
        for treated in (given, Treated(given.code * 0, given.arm, ~present)):
            with torch.no_grad():
                expected = Forecast(*(part.mean(0) for part in predictor.by_member(embedding, treated.code)))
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
