"""A log whose offers followed users' past outcomes, with no propensities to say so.

The features cannot explain such targeting, so Layer 2 takes some of the users' traits for an effect.
"""

import numpy as np
import torch

from disco.model.inference import scoring
from disco.model.nn.predictor import Predictor
from disco.model.training.hyperparameters import HISTORY
from disco.model.training.repeats import Repeats


def arms_follow_pasts(fitted: Predictor, repeats: Repeats) -> bool:
    """A score test, clustered by user, of whether what a past adds to any outcome predicts the arm.

    It holds the user's last arm fixed, because a plain experiment may keep each user in one.
    """
    log, weight = repeats.log, repeats.weight * (repeats.last >= 0)
    arm, user = log.evidence.treated.arm.numpy(), np.unique(log.visits.user, return_inverse=True)[1]
    last_arm = arm[repeats.last]
    added = scoring.from_past(fitted, log, log, lambda each, _: each.expectation() - each.all_luck())
    for each in np.unique(arm):
        surprise = weight * ((arm == each) - _means(last_arm, arm == each, weight)[last_arm])
        for signal in (added[0], added[each], added[each] - added.mean(axis=0)):
            scores = np.bincount(user, surprise * (signal - _means(last_arm, signal, weight)[last_arm]))
            if abs(scores.sum()) > HISTORY.targeting_z * np.linalg.norm(scores):
                return True
    return False


def with_corrected_levels(predictor: Predictor, fitted: Predictor, repeats: Repeats) -> Predictor:
    """Adds to each arm's mean what its outcomes show beyond the features and the users' pasts."""
    log, corrected = repeats.log, predictor.changed({})
    assert corrected.wide
    outcome = predictor.family.winsorise(log.evidence.outcome).numpy()
    residual = outcome - scoring.own_outcomes(fitted, log, log)
    means = torch.from_numpy(_means(log.evidence.treated.arm.numpy(), residual, repeats.weight))
    corrected.wide.weight[: len(means), 0] += means
    corrected.population_means[: len(means), 0] += means
    return corrected


def _means(group: np.ndarray, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return np.asarray(np.bincount(group, weight * values) / np.bincount(group, weight).clip(min=1e-12))
