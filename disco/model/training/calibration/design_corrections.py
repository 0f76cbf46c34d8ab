"""Holds the model to what the design measures: the rows drawn at random, weighted by inverse propensity.

The model itself learns from every row without those weights, which is more precise but rests on the features
explaining who got what. Each correction is made as far as the data shows it to be needed.
"""

import torch
from torch import Tensor

from disco.model.training import collectives
from disco.model.training.calibration.comparison import Part
from disco.model.training.calibration.draft import Draft
from disco.model.training.calibration.effects import fit_effects
from disco.model.training.calibration.residuals import mean_residuals, outcomes_at_arm
from disco.model.training.chunks import in_chunks, map_chunks
from disco.model.training.hyperparameters import WIDE
from disco.model.training.regression import evidence
from disco.model.training.regression.fitting import Fit

MIN_PROBABILITY = 0.2  # of a bias, below which the correction is too small to be worth scoring


def correct_differences(draft: Draft, odds: float) -> float:
    """Of the effects between users. Returns the log odds of what it found."""
    weight, residual = draft.now.design_weight, draft.residual(draft.means())
    comparison = draft.comparison(draft.shares(weight), weight, residual)
    parts = fit_effects(draft.candidates, comparison, residual, odds)
    found = [part for part in parts if part.fit.probability > WIDE.in_use]
    draft.weighed += found
    for part in found:
        draft.add_effect(part)
    return sum(part.fit.log_odds for part in found)


def correct_means(draft: Draft, own_variances: Tensor, odds: float) -> None:
    """Moves each arm's mean to the doubly robust one, as far as a Hausman test tells the two apart."""
    predictor, examples = draft.predictor(), draft.sample.examples

    def fitted(rows: Tensor) -> Tensor:
        return predictor.outcomes(examples.values[rows].T).gather(0, examples.now.arm[rows][None])[0]

    # Every row counts here: a sample of a heavy tail may miss what the experiment as a whole shows.
    outcome = outcomes_at_arm(predictor, examples, draft.all_rows)
    residual = outcome - map_chunks(fitted, in_chunks(draft.all_rows))
    now = examples.now.take(draft.all_rows)
    mean, variance = mean_residuals(predictor, now, now.design_weight, residual)
    information = 1 / torch.maximum(variance - own_variances, variance / 4).clamp_min(1e-30)
    found = evidence.shrink(information * (mean - information @ mean / information.sum()), information, odds)
    if evidence.probability(found.log_odds) > MIN_PROBABILITY:
        # On the link's scale, so that what a few large spenders gain is not credited to everyone.
        change = found.values.to(draft.scale) / collectives.average(draft.scale)
        draft.parts.append(Part(change, True, Fit(terms={(): 1})))
