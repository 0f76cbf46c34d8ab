"""The variance of each user's true uplift about the model's, as the sum of four parts.

average   the sampling variance of the offer's average effect
terms     the posterior variance of the wide path's terms, over every set of them that was weighed
levels    the posterior variance of the random effect of each of the user's labels
missed    differences between users that were too faint to find, and so were shrunk to nothing

These take all users to be about as noisy. Those with extreme outcomes get a floor, from their own rows.
"""

import math

import torch
from torch import Tensor

from disco.model.nn.predictor import Predictor
from disco.model.spec import Extremes
from disco.model.training import collectives
from disco.model.training.calibration.comparison import Comparison
from disco.model.training.calibration.draft import Draft
from disco.model.training.calibration.wide_weights import wide_path
from disco.model.training.hyperparameters import WIDE
from disco.model.training.regression.fitting import Fit
from disco.model.training.regression.sample import total


def with_uncertainty(draft: Draft, comparison: Comparison, of_means: Tensor) -> Predictor:
    """The draft's predictor, with intervals. `of_means` holds the variance of each arm's mean."""
    predictor, means = draft.predictor(), draft.means()
    usual = _mean(means[1:] - means[0])
    spread = _mean((means[1:] - means[0] - usual.to(means)[:, None]).square())
    # A dose with no rows near it has no mean of its own. Its effect is still within the outcome's spread.
    average = (
        (of_means[1:] + of_means[0]).clamp_max(predictor.spec.profile.outcome.values.deviation**2).float()
    )

    # A priori these may be as large as the effect, but a search would have found them beyond some size.
    missed = 1 / (1 / (usual**2 + spread + average) + 1 / (WIDE.missed_size * average))
    # They may be alike for everyone or follow the link's derivative, so each way gets half.
    usual_scale = total(comparison.weight * comparison.scale**2) / total(comparison.weight)
    on_link = missed / 2 / max(usual_scale, 1e-30)

    # As in any regression, most of the terms' variance lies with the users whose fitted values are extreme.
    terms = _of_terms(draft)
    leverage = (terms / (spread + terms)).nan_to_num(0)

    constants = torch.cat([average + missed / 2 + leverage * terms, on_link])
    spec, path = wide_path(predictor, [(constants, Fit(constant=1)), *_of_levels(draft, predictor)])
    weights = {"uncertainty.leverage": leverage[:, None], "uncertainty.usual_uplift": usual[:, None]}
    weights |= path.state_dict(prefix="uncertainty.wide.")
    return predictor.changed(weights, uncertainty=spec, extremes=_extremes(draft, comparison, means))


def _extremes(draft: Draft, comparison: Comparison, means: Tensor) -> Extremes | None:
    """From each offer's slope of the residuals on the excess, with every row at its full size."""
    centre, precision = draft.networks.centre(means), comparison.weight / total(comparison.weight)
    usual = total(precision * centre)
    reach = WIDE.extreme_deviations * math.sqrt(total(precision * (centre - usual).square()))
    excess = (centre - centre.clamp(usual - reach, usual + reach)).double()
    residual, weight = draft.residual(means).double(), draft.now.weight * excess
    usual_noise = total(precision * residual.square())
    if total((weight * residual).square()) <= WIDE.extreme_noise * usual_noise * total(weight.square()):
        return None
    shares, surprise = draft.networks.shares[:, 0], comparison.surprise

    def error(offer: int) -> float:
        contrast = weight * (shares[0] * surprise[offer] - shares[offer] * surprise[0])
        scores, information = contrast * residual, total(contrast * excess * surprise[offer])
        # What shrinkage left in the residuals counts as well as their noise.
        size = math.sqrt(total(scores) ** 2 + draft.sample.clustered_variance(scores))
        return size / information if size < information else 1

    return Extremes(low=usual - reach, high=usual + reach, errors=tuple(map(error, range(1, len(means)))))


def _of_terms(draft: Draft) -> Tensor:
    """For each offer, averaged over the rows."""
    on_link = _mean(draft.scale.square())
    variances = (
        _squares(loadings) * fit.variance * (on_link if scaled else 1)
        for loadings, scaled, fit in draft.weighed
    )
    return torch.stack([*variances]).sum(0)


def _of_levels(draft: Draft, predictor: Predictor) -> list[tuple[Tensor, Fit]]:
    """A label that the uplift does not read counts by its average, so that scoring needs no more columns."""
    read, pieces = predictor.spec.wide.labels if predictor.spec.wide else {}, []
    for loadings, scaled, fit in draft.weighed:
        tables = {label: table for label, table in fit.level_variances.items() if label in read}
        others = Fit(
            levels={label: table for label, table in fit.level_variances.items() if label not in read}
        )
        rest = float(_mean(others(draft.sample, torch.ones_like(draft.scale))))
        halves = [_squares(loadings), torch.zeros(len(loadings) - 1)]
        pieces.append((torch.cat(halves[::-1] if scaled else halves), Fit(constant=rest, levels=tables)))
    return pieces


def _squares(loadings: Tensor) -> Tensor:
    """What a part's variance is multiplied by in each offer's uplift."""
    return (loadings[1:] - loadings[0]).square().float().cpu()


def _mean(by_row: Tensor) -> Tensor:
    return collectives.average(by_row)[..., 0].cpu()
