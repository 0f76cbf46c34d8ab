"""Learning traits from pairs of one user's exposures."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from disco.model.inference.evidence import Evidence
from disco.model.inference.posterior import Posterior
from disco.model.nn.predictor import Predictor, Treated
from disco.model.outcomes.family import LatentScore
from disco.model.training import collectives
from disco.model.training.chunks import CHUNK
from disco.model.training.examples import Examples
from disco.model.training.hyperparameters import HYPER
from disco.model.training.loop import Loss
from disco.model.training.repeats import Repeats


class Pairs(NamedTuple):
    """Two exposures of one user, each reduced to its normal score. Rows are on the last axis."""

    fold_key: Tensor
    weight: Tensor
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
def pairs_of(predictor: Predictor, repeats: Repeats, rows: np.ndarray) -> Pairs:
    """The pairs that end at `rows`, then some of them again with x, t or both hidden."""
    device, evidence = predictor.device, repeats.log.evidence
    again = rows[: int(HYPER.partial_evidence * len(rows))]
    rows, hidden = np.append(rows, again), np.append(np.zeros_like(rows), np.arange(len(again)) % 3 + 1)
    parts = []
    for start in range(0, len(rows), CHUNK):
        part, hide = rows[start : start + CHUNK], torch.from_numpy(hidden[start : start + CHUNK]).to(device)
        has_x, has_t = hide % 2 == 0, hide < 2
        now, following = evidence.part(repeats.last[part], device), evidence.part(part, device)
        users = predictor.users(now.values, has_x)
        treated = Treated(now.treated.code * has_t, now.treated.arm, has_t)
        score, next_score = (
            torch.stack(predictor.family.score(predictor.forecast(users, t), predictor.family.winsorise(y)))
            for t, y in ((treated, now.outcome), (following.treated, following.outcome))
        )
        parts.append((users.embedding, has_x, treated.code, has_t, score, following.treated.code, next_score))
    own = (torch.from_numpy(each[rows]).to(device) for each in (repeats.log.visits.user, repeats.weight))
    return Pairs(*own, *(torch.cat(pieces, dim=-1) for pieces in zip(*parts, strict=True)))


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
