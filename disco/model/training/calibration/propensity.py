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

PRIME = 1_000_003  # a key's remainder by it is unrelated to the rows' order and folds


def fit_propensity(draft: Draft) -> tuple[Tensor, list[Fit]]:
    """The chances (arms, rows), and what the features add to each arm's logit, if they predict the arm."""
    candidates, shares = (
        Candidates(draft.networks.spec, WIDE.propensity_pieces),
        draft.shares(draft.now.weight),
    )
    logits, ones, arms = shares.clamp_min(1e-12).log(), torch.ones_like(draft.scale), len(shares)
    fits = [Fit()] * arms
    # Each arm is fitted against the rest, so with three or more the early ones must be fitted again.
    for rounds in WIDE.propensity_rounds if arms > 2 else [sum(WIDE.propensity_rounds)]:
        for own in range(arms if arms > 2 else 1):
            logits[own] = shares[own].clamp_min(1e-12).log()
            like = max(fits, key=lambda fit: fit.log_odds)
            fits[own] = _against_the_rest(draft, candidates, logits, own, like).fit(fits[own], rounds)
            logits[own] += fits[own](draft.sample, ones)
        if max(fit.log_odds for fit in fits) < WIDE.targeted_log_odds:
            return shares, []
    return logits.softmax(0), fits


def _against_the_rest(
    draft: Draft, candidates: Candidates, logits: Tensor, own: int, like: Fit
) -> Regression:
    """On a case-control sample: the arm's rows and a few others for each, so that many arms cost little."""
    chosen, keys = draft.now.arm == own, draft.sample.examples.fold_key[draft.sample.rows]
    drawn = min(1, WIDE.controls_per_case * max(float(collectives.average(chosen)), 1e-6))
    kept = chosen | (keys % PRIME < drawn * PRIME)
    others = torch.cat([logits[:own, kept], logits[own + 1 :, kept]]).logsumexp(0)
    offset = logits[own, kept] - others - math.log(drawn)
    derivatives = partial(_logistic, offset, chosen[kept].float(), draft.now.weight[kept])
    odds = max(1 / len(logits), like.probability**4)  # once one arm is targeted, the others likely are
    sample, ones = draft.sample.where(kept), torch.ones_like(offset)
    return Regression(candidates, sample, derivatives, ones, odds, like, WIDE.propensity_rows)


def _logistic(offset: Tensor, chosen: Tensor, weight: Tensor, fitted: Tensor) -> tuple[Tensor, Tensor]:
    chance = torch.sigmoid(offset + fitted)
    return weight * (chosen - chance), weight * chance * (1 - chance)
