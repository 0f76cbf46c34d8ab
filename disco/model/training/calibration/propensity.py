"""Estimates each arm's chance given the features: a multinomial logit on the wide path's terms."""

import math
from functools import partial

import torch
from torch import Tensor

from disco.model.training import collectives
from disco.model.training.calibration.draft import Draft
from disco.model.training.hyperparameters import WIDE
from disco.model.training.regression.candidates import Candidates
from disco.model.training.regression.fitting import Fit, Regression
from disco.model.training.regression.sample import total


def fit_propensity(draft: Draft) -> tuple[Tensor, list[Fit]]:
    """The chances (arms, rows), and what the features add to each arm's logit, if they predict the arm."""
    sample, arm, weight = draft.sample, draft.now.arm, draft.now.weight
    candidates, shares = Candidates(draft.networks.spec, WIDE.propensity_pieces), draft.shares(weight)
    logits, ones = shares.clamp_min(1e-12).log(), torch.ones_like(weight)
    position = torch.arange(len(arm), device=arm.device) / max(len(arm), 1)
    arms, rows = len(shares), collectives.count_rows(arm)
    fits = [Fit()] * arms
    for own in range(arms if arms > 2 else 1):
        # A case-control sample: the arm's rows and a few others for each, so that many arms cost little.
        drawn = min(1, WIDE.controls_per_case * max(total(arm == own), 1) / rows)
        kept = (arm == own) | (position < drawn)
        others = torch.cat([logits[:own], logits[own + 1 :]]).logsumexp(0)
        offset = (logits[own] - others - math.log(drawn))[kept]
        derivatives = partial(_logistic, offset, (arm == own)[kept].float(), weight[kept])
        like = max(fits, key=lambda fit: fit.log_odds)
        odds = max(1 / arms, like.probability**4)
        regression = Regression(
            candidates, sample.where(kept), derivatives, ones[kept], odds, like, WIDE.propensity_rows
        )
        fits[own] = regression.fit(rounds=WIDE.propensity_rounds)
        logits[own] += fits[own](sample, ones)
    predicted = max(fit.log_odds for fit in fits) > WIDE.targeted_log_odds
    return (logits.softmax(0), fits) if predicted else (shares, [])


def _logistic(offset: Tensor, chosen: Tensor, weight: Tensor, fitted: Tensor) -> tuple[Tensor, Tensor]:
    chance = torch.sigmoid(offset + fitted)
    return weight * (chosen - chance), weight * chance * (1 - chance)
