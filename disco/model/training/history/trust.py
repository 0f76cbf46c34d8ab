"""How far to believe the differences in uplift that pasts suggest.

The likelihood mostly learns users' levels. What a level does to an uplift follows from the family's link,
which may be wrong: an offer may add the same for everyone. So the comparison of arms has the last word.
"""

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from disco.model.inference import scoring
from disco.model.inference.evidence import Rows
from disco.model.inference.posterior import Posterior
from disco.model.nn.predictor import Predictor
from disco.model.training.hyperparameters import HISTORY, WIDE
from disco.model.training.repeats import Repeats


def trust_in_differences(predictor: Predictor, sample: Repeats) -> float:
    """The posterior mean of the R-loss's slope on those differences, from 0 to 1."""

    def at_own_arm(posterior: Posterior, _: Rows) -> Tensor:
        treated, means = posterior.evidence.treated, posterior.expectation()
        added = means - posterior.all_luck()
        difference = (added - predictor.centre(added)).gather(0, treated.arm[None])[0]
        return torch.stack([posterior.rerun(treated), difference, predictor.scale(predictor.centre(means))])

    log = sample.log
    expected, difference, variance = scoring.from_past(predictor, log, log, at_own_arm).astype(float)
    weight = sample.weight * ~log.by_rule / (variance + WIDE.variance_floor * variance.mean())
    arm = log.evidence.treated.arm.numpy()
    difference -= (np.bincount(arm, weight * difference) / np.bincount(arm, weight).clip(min=1e-30))[arm]
    scores = weight * difference * (predictor.family.winsorise(log.evidence.outcome).numpy() - expected)
    if not (noise := np.linalg.norm(scores)) > 0:
        return 1
    slopes = np.linspace(0, 1, 21)
    prior = np.full(len(slopes), (1 - HISTORY.none_real - HISTORY.all_real) / (len(slopes) - 2))
    prior[[0, -1]] = HISTORY.none_real, HISTORY.all_real
    z = (scores.sum() + (1 - slopes) * (weight @ difference**2)) / noise
    return float(slopes @ softmax(np.log(prior) - z**2 / 2))
