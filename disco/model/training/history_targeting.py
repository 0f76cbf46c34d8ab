"""A log whose offers followed users' past outcomes, with no propensities to say so.

The features cannot explain such targeting, so Layer 2 takes some of the users' traits for an effect.
"""

import numpy as np
import torch

from disco.model.inference import scoring
from disco.model.nn.predictor import Predictor
from disco.model.training.hyperparameters import HISTORY
from disco.model.training.repeats import Repeats


def arms_follow_pasts(predictor: Predictor, repeats: Repeats) -> bool:
    """A score test, clustered by user, of whether what a past adds to any outcome predicts the arm."""
    log, weight = repeats.log, repeats.weight
    arm, (_, user) = log.evidence.treated.arm.numpy(), np.unique(log.visits.user, return_inverse=True)
    added = scoring.from_past(predictor, log, log, lambda each, _: each.expectation() - each.all_luck())
    added = added - np.average(added, axis=1, weights=weight, keepdims=True)
    for each in np.unique(arm):
        surprise = weight * ((arm == each) - np.average(arm == each, weights=weight))
        for signal in (added[0], added[each], added[each] - added.mean(axis=0)):
            scores = np.bincount(user, surprise * signal)
            if abs(scores.sum()) > HISTORY.targeting_z * np.linalg.norm(scores):
                return True
    return False


def with_corrected_levels(predictor: Predictor, repeats: Repeats) -> Predictor:
    """Adds to each arm's mean what its outcomes show beyond the features and the users' pasts."""
    log, weight, corrected = repeats.log, repeats.weight, predictor.changed({})
    assert corrected.wide
    arm, arms = log.evidence.treated.arm.numpy(), len(predictor.shares)
    outcome = predictor.family.winsorise(log.evidence.outcome).numpy()
    residual = outcome - scoring.own_outcomes(predictor, log, log)
    means = np.bincount(arm, weight * residual, arms) / np.bincount(arm, weight, arms).clip(min=1e-12)
    corrected.wide.weight[:arms, 0] += torch.from_numpy(means)
    corrected.population_means[:, 0] += torch.from_numpy(means)
    return corrected
