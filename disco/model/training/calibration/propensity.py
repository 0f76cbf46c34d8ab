"""Estimates each arm's chance given the features, by logistic regression on the wide path's terms."""

import math
from collections.abc import Sequence
from dataclasses import replace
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
    candidates = Candidates(draft.networks.spec, WIDE.propensity_pieces)
    shares = draft.shares(draft.now.weight)
    logits, ones, arms = shares.clamp_min(1e-12).log(), torch.ones_like(draft.scale), len(shares)
    fits = [Fit()] * arms
    # Each arm is fitted against the rest, so with three or more the early ones must be fitted again.
    for rounds in WIDE.propensity_rounds if arms > 2 else [sum(WIDE.propensity_rounds)]:
        for own in range(arms if arms > 2 else 1):
            logits[own] = shares[own].clamp_min(1e-12).log()
            like = max(fits, key=lambda fit: fit.log_odds)
            others = torch.cat([logits[:own], logits[own + 1 :]]).logsumexp(0)
            odds = max(1 / arms, like.probability**4)  # once one arm is targeted, the others likely are
            regression = _logit(draft, candidates, draft.now.arm == own, logits[own] - others)
            fits[own] = replace(regression, odds=odds, like=like).fit(fits[own], rounds)
            logits[own] += fits[own](draft.sample, ones)
        if max(fit.log_odds for fit in fits) < WIDE.targeted_log_odds:
            return shares, []
    return logits.softmax(0), fits


def within_levels(draft: Draft, chances: Tensor, fits: Sequence[Fit]) -> Tensor:
    """Moves the chances to the arms' exact shares in each level of a label that predicts the arm.

    That compares arms within levels, as fixed effects do. Shrunk estimates would leave part of a small
    level's targeting in, and pass it for an effect.
    """
    weight = draft.now.weight * draft.precision
    labels = dict.fromkeys(name for fit in fits for name in fit.labels)
    given = (draft.now.arm == torch.arange(len(chances), device=chances.device)[:, None]).float()
    for label in [*labels] * (3 if len(labels) > 1 else 1):
        level, values = draft.sample.levels(label), torch.cat([(given - chances) * weight, weight[None]])
        sums = values.new_zeros(len(values), draft.candidates.labels[label]).index_add_(1, level, values)
        sums = collectives.all_sum(sums)[:, level]
        chances = chances + sums[:-1] / sums[-1]
    return chances


def fit_coverage(draft: Draft) -> Fit | None:
    """What the features add to the logit of a row's being random, if they predict that."""
    random = draft.now.design_weight > 0
    usual = collectives.average(random).logit(1e-6).expand_as(draft.scale)
    candidates = Candidates(draft.networks.spec, WIDE.propensity_pieces)
    fit = _logit(draft, candidates, random, usual).fit(rounds=sum(WIDE.propensity_rounds))
    return fit if fit.log_odds > WIDE.targeted_log_odds else None


def _logit(draft: Draft, candidates: Candidates, chosen: Tensor, offset: Tensor) -> Regression:
    """On a case-control sample: the chosen rows and a few others for each, so that many arms cost little."""
    drawn = min(1, WIDE.controls_per_case * max(float(collectives.average(chosen)), 1e-6))
    kept = chosen | (draft.sample.examples.fold_key[draft.sample.rows] % PRIME < drawn * PRIME)
    offset = offset[kept] - math.log(drawn)
    derivatives = partial(_logistic, offset, chosen[kept].float(), draft.now.weight[kept])
    ones = torch.ones_like(offset)
    return Regression(candidates, draft.sample.where(kept), derivatives, ones, most=WIDE.propensity_rows)


def _logistic(offset: Tensor, chosen: Tensor, weight: Tensor, fitted: Tensor) -> tuple[Tensor, Tensor]:
    chance = torch.sigmoid(offset + fitted)
    return weight * (chosen - chance), weight * chance * (1 - chance)
