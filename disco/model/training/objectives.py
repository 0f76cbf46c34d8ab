"""What each phase of training minimises. Each gives the losses (members, rows) of the examples at `rows`."""

import torch
from torch import Tensor

from disco.model.nn.abduction import Trait
from disco.model.nn.predictor import Predictor, Treated
from disco.model.outcomes.family import Forecast
from disco.model.training.examples import Examples

PAPER_WEIGHTS = (1, 1, 5, 5)  # for the evidence [x, t, y], [x, y], [x, t] and [x]


def outcome_likelihood(predictor: Predictor, examples: Examples, beta: float, rows: Tensor) -> Tensor:
    """The beta-NLL of y given x and t: each row's gradient on the mean is scaled by its variance^beta.

    At beta = 0 a network can explain a hard region as noise and never learn its mean. 1 is least squares.
    """
    now = examples.now.take(rows)
    embedding = predictor.embedding(examples.values.index_select(0, rows).T)
    parameters = now.parameters(predictor, embedding)
    log_spread = parameters.log_spread.detach().clamp(-4, 2)
    scale = torch.exp(2 * beta * (log_spread - log_spread.mean(1, keepdim=True)))
    # The same value, with a gradient `scale` times as large.
    location = torch.lerp(parameters.location.detach(), parameters.location, scale)
    return predictor.family.loss(parameters._replace(location=location), now.outcome)


def outcome_means(predictor: Predictor, examples: Examples, rows: Tensor) -> Tensor:
    """Fits E[y | x, t] without relying on the family's shape."""
    now, embedding = examples.now.take(rows), predictor.embedding(examples.values.index_select(0, rows).T)
    return predictor.family.mean_loss(now.parameters(predictor, embedding), now.outcome)


def change_in_means(before: Predictor, after: Predictor, examples: Examples, rows: Tensor) -> Tensor:
    """The loss after less the loss before, at the same spread: a better spread gives no better uplift."""
    now, values = examples.now.take(rows), examples.values.index_select(0, rows).T
    old, new = (now.parameters(each, each.embedding(values)) for each in (before, after))
    new = new._replace(log_spread=old.log_spread)
    return after.family.loss(new, now.outcome) - before.family.loss(old, now.outcome)


def population_likelihood(predictor: Predictor, examples: Examples, rows: Tensor) -> Tensor:
    """Of y given t alone, which trains the bias that stands in for x."""
    now, embedding = examples.now.take(rows), predictor.abduction.absent_x.expand(-1, -1, len(rows))
    return predictor.family.loss(now.parameters(predictor, embedding), now.outcome)


def paper_loss(predictor: Predictor, examples: Examples, rows: Tensor) -> Tensor:
    """Eq. 10: the squared error of a sampled answer, from evidence that may hold the answer."""
    family, unit = predictor.family, predictor.spec.profile.outcome.values.deviation or 1.0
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
        belief = predictor.belief(context, Trait(drawn, variance=drawn * 0), given.code)
        answers.append(family.expectation(forecast, belief))
    errors = (((answer - now.outcome) / unit) ** 2 for answer in [*answers, forecast.mean, forecast.mean])
    weighted = [weight * error for weight, error in zip(PAPER_WEIGHTS, errors, strict=True)]
    return torch.stack(weighted).sum(0)[None]
