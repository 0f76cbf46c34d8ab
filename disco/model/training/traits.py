"""Learning traits from pairs of one user's exposures."""

from typing import NamedTuple

import torch
from torch import Tensor

from disco.model.inference.posterior import Evidence, Posterior
from disco.model.nn.predictor import Predictor, Treated
from disco.model.outcomes.family import LatentScore
from disco.model.training import collectives
from disco.model.training.examples import CHUNK, Examples
from disco.model.training.hyperparameters import HYPER
from disco.model.training.loop import Loss


class Pairs(NamedTuple):
    """Two exposures of one user, each reduced to its normal score. Rows are on the last axis."""

    row: Tensor
    embedding: Tensor
    has_x: Tensor
    code: Tensor
    has_t: Tensor
    score: Tensor
    next_code: Tensor
    next_score: Tensor


@torch.no_grad()
def centre_embeddings(predictor: Predictor, examples: Examples) -> None:
    """Sets the units in which the population's embeddings have mean 0 and variance 1."""
    embedding, abduction = predictor.embedding(examples.values[:CHUNK].T), predictor.abduction
    abduction.embedding_mean.copy_(collectives.average(embedding))
    variance = collectives.average((embedding - abduction.embedding_mean) ** 2)
    abduction.embedding_deviation.copy_((variance + 1e-4).sqrt())
    abduction.absent_x.copy_(abduction.embedding_mean)


@torch.no_grad()
def pairs_of(predictor: Predictor, examples: Examples, rows: Tensor) -> Pairs:
    """The pairs that start at `rows`, then some of them again with x, t or both hidden."""
    again = rows[: int(HYPER.partial_evidence * len(rows))]
    hidden = torch.cat([torch.zeros_like(rows), torch.arange(len(again), device=rows.device) % 3 + 1])
    parts = []
    for part, hide in zip(torch.cat([rows, again]).split(CHUNK), hidden.split(CHUNK), strict=True):
        has_x, has_t = hide % 2 == 0, hide < 2
        now, following = examples.now.take(part), examples.following.take(part)
        users = predictor.users(examples.values[part].T, has_x)
        treated = Treated(now.code.T * has_t, now.arm, has_t)
        score, next_score = (
            torch.stack(predictor.family.score(predictor.forecast(users, given), outcome))
            for given, outcome in ((treated, now.outcome), (following.treated, following.outcome))
        )
        parts.append((part, users.embedding, has_x, treated.code, has_t, score, following.code.T, next_score))
    return Pairs(*(torch.cat(pieces, dim=-1) for pieces in zip(*parts, strict=True)))


def next_exposure_likelihood(predictor: Predictor, pairs: Pairs) -> Loss:
    """Of a user's next outcome, given this one. The evidence lacks it, so it cannot be copied."""
    # Rows first, so that a batch is gathered from whole lines of memory.
    stored = [part.movedim(-1, 0).contiguous() for part in pairs]

    def loss(rows: Tensor) -> Tensor:
        batch = Pairs(*(part.index_select(0, rows).movedim(0, -1) for part in stored))
        treated = Treated(batch.code, rows, batch.has_t)
        context = predictor.context(batch.embedding, batch.has_x)
        trait = predictor.trait(context, treated, LatentScore(*batch.score), torch.ones_like(batch.has_x))
        belief = predictor.belief(context, trait, batch.next_code)
        return LatentScore(*batch.next_score).loss(belief)[None]

    return loss


@torch.no_grad()
def trait_share(predictor: Predictor, examples: Examples) -> float:
    """The slope of the expected residual of a re-run on the residual that was seen."""
    rows = examples.rows[: 2 * CHUNK]
    now = examples.now.take(rows)
    has_x = torch.ones_like(rows, dtype=torch.bool)
    posterior = Posterior(predictor, Evidence(examples.values[rows].T, has_x, now.treated, now.outcome))
    expected = posterior.factual.mean
    residual = (now.outcome - expected).double()
    repeated, total = collectives.all_sum(
        torch.stack([residual @ (posterior.rerun(now.treated) - expected).double(), residual @ residual])
    )
    return float((repeated / total).nan_to_num())
