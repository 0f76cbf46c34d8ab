"""What a fit found out about the experiment as a whole."""

from typing import Literal

import torch
from pydantic import BaseModel

from disco.model.inference.posterior import Evidence, Posterior
from disco.model.nn.predictor import Predictor
from disco.model.outcomes.family import Kind
from disco.model.training import workers
from disco.model.training.examples import Examples

CARRY_ROWS = 8192


class Findings(BaseModel, frozen=True):
    effect_varies: bool  # when held-out rows do not confirm it, everyone gets the average uplift
    layer3: Literal["learned", "assumed"]  # learned needs repeated exposures
    trait_share: float  # the share of a surprise in y that a re-run of the same arm is expected to repeat
    outcome_kind: Kind


@torch.no_grad()
def carry(predictor: Predictor, examples: Examples) -> float:
    rows = examples.rows[:CARRY_ROWS]
    now = examples.now.take(rows)
    has_x = torch.ones_like(rows, dtype=torch.bool)
    posterior = Posterior(predictor, Evidence(examples.values[rows].T, has_x, now.treated, now.outcome))
    expected = posterior.factual.mean
    surprise = (now.outcome - expected).double()
    repeated, total = workers.total(
        torch.stack([surprise @ (posterior.rerun(now.treated) - expected).double(), surprise @ surprise])
    )
    return float((repeated / total).nan_to_num())
