"""What a model leaves unexplained in each arm's mean."""

import math

import torch
from torch import Tensor

from disco.data.weights import lineups
from disco.model.nn.predictor import Predictor
from disco.model.training import collectives
from disco.model.training.chunks import in_chunks, map_chunks
from disco.model.training.examples import Examples, Exposures


def outcomes_at_arm(predictor: Predictor, examples: Examples, rows: Tensor) -> Tensor:
    """Each outcome, moved from its own dose and its own time to the nearest offer at the usual time."""
    if not predictor.coder.treatment.doses and predictor.lineup_offsets is None:
        return examples.now.outcome[rows]

    def moved(part: Tensor) -> Tensor:
        now, embedding = examples.now.take(part), predictor.embedding(examples.values[part].T)
        given = predictor.family.forecast(now.parameters(predictor, embedding))
        nearest = predictor.by_member(embedding, predictor.arm_codes[:, now.arm])
        return now.outcome - (given.mean - nearest.mean).mean(0)

    return map_chunks(moved, in_chunks(rows))


def sum_by_cell(predictor: Predictor, now: Exposures, *values: Tensor) -> Tensor:
    """(values, lineups, arms), over all workers."""
    shape = lineups(predictor.coder.treatment).shape
    sums = torch.zeros(len(values), math.prod(shape), dtype=torch.float64, device=predictor.device)
    sums.index_add_(1, now.lineup * shape[1] + now.arm, torch.stack(values).double())
    return collectives.all_sum(sums).view(len(values), *shape)


def mean_residuals(
    predictor: Predictor, now: Exposures, weight: Tensor, residual: Tensor
) -> tuple[Tensor, Tensor]:
    """Each arm's weighted mean residual and its variance, apart from any change between lineups."""
    if predictor.lineup_offsets is not None:
        # Less each lineup's fixed effect in a regression on lineup and arm.
        cells, sums = sum_by_cell(predictor, now, weight, weight * residual).cpu()
        size = cells.sum(1)
        shares = cells / size.clamp_min(1e-12)[:, None]
        gram = cells.sum(0).diag() - cells.T @ shares
        of_arm = torch.linalg.pinv(gram, atol=1e-9 * float(size.sum())) @ (sums.sum(0) - sums.sum(1) @ shares)
        of_lineup = (sums.sum(1) - cells @ of_arm) / size.clamp_min(1e-12)
        residual = residual - (of_lineup - size @ of_lineup / size.sum()).to(residual)[now.lineup]
    size, sums, squares = (
        sum_by_cell(predictor, now, weight, weight * residual, (weight * residual) ** 2).sum(1).cpu()
    )
    return (sums / size).nan_to_num(0), (squares / size**2).nan_to_num(math.inf)
