"""The steps of calibration, in order."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from disco.model.nn.predictor import Predictor
from disco.model.training import collectives
from disco.model.training.calibration.average_effects import shrink_averages
from disco.model.training.calibration.comparison import Comparison, Part
from disco.model.training.calibration.design_corrections import correct_differences, correct_means
from disco.model.training.calibration.draft import Draft
from disco.model.training.calibration.effects import fit_effects
from disco.model.training.calibration.propensity import fit_coverage, fit_propensity, within_levels
from disco.model.training.calibration.stacking import stack
from disco.model.training.calibration.uncertainty import with_uncertainty
from disco.model.training.calibration.wide_weights import with_logits
from disco.model.training.examples import Examples
from disco.model.training.hyperparameters import WIDE
from disco.model.training.regression.fitting import Fit, Regression
from disco.model.training.regression.sample import total, totals


class Calibration(NamedTuple):
    effect_varies: bool
    targeted: bool


@torch.no_grad()
def calibrate(networks: Predictor, examples: Examples, held_out: Tensor) -> tuple[Predictor, Calibration]:
    draft = Draft(networks, examples)
    treatment, now = networks.coder.treatment, draft.now
    chances, propensity = fit_propensity(draft)
    # Whether the log says more of how arms were chosen than their shares in each period.
    designed = treatment.assignment == "mixed" or total((now.design_weight / now.weight - 1).abs() > 1e-3) > 0
    targeted = treatment.assignment == "targeted" or bool(propensity and not designed)
    chances = within_levels(draft, chances, propensity) if targeted else chances

    baseline = _fit_baseline(draft, draft.ensemble, Fit())
    residual = draft.residual(draft.ensemble) - baseline(draft.sample, draft.scale)
    comparison = draft.comparison(chances, now.weight, residual)
    log_odds, residual = _mix_effects(draft, comparison, residual, held_out[:, draft.sample.rows])
    if not treatment.doses:  # the networks' dose-response curve is steadier than a mean for each offer
        draft.add_constants(comparison.constants(residual)[:, 0])
    if propensity:  # the baseline took up some of the effects that the networks missed
        baseline = _fit_baseline(draft, draft.means(), baseline)
    draft.parts.append(Part(torch.ones_like(networks.shares[:, 0]), True, baseline))

    variances = comparison.variances(comparison.less_constants(residual))
    bias_odds = WIDE.rule_bias_odds if treatment.assignment == "mixed" else WIDE.logged_bias_odds
    read = collectives.count_rows(draft.sample.rows) / collectives.count_rows(draft.all_rows)
    if not targeted:
        log_odds += correct_differences(draft, bias_odds) if designed else 0
        # Means from a sample are sure to differ from those of all rows.
        correct_means(draft, variances, bias_odds if read == 1 else 1e6)
    if not treatment.doses:
        _shrink_averages(draft, comparison, variances * read, log_odds)

    own = now.sample_weight
    networks.population_means.copy_(collectives.average(draft.means() * own) / collectives.average(own))
    predictor = with_uncertainty(draft, comparison, variances * read)
    if targeted and propensity and not treatment.doses:
        predictor = with_logits(predictor, "propensity", propensity)
    if treatment.assignment == "mixed" and (coverage := fit_coverage(draft)):
        predictor = with_logits(predictor, "coverage", [coverage])
    return predictor, Calibration(log_odds > WIDE.varies_log_odds, targeted)


def _fit_baseline(draft: Draft, means: Tensor, start: Fit) -> Fit:
    """What `means` miss in all arms alike."""
    residual, weight = draft.residual(means), draft.now.weight * draft.precision

    def derivatives(fitted: Tensor) -> tuple[Tensor, Tensor]:
        return weight * (residual - fitted), weight

    return Regression(draft.candidates, draft.sample, derivatives, draft.scale).fit(start)


def _mix_effects(
    draft: Draft, comparison: Comparison, residual: Tensor, held_out: Tensor
) -> tuple[float, Tensor]:
    """Fits the differences in effect again on the wide path, and mixes them with the ensemble's.

    Returns log(1 + the odds that any effect varies), and the new residual.
    """
    networks = draft.networks
    deep = comparison.contrast(draft.ensemble - networks.average_effects)
    residual = residual + deep
    parts = fit_effects(draft.candidates, comparison, residual, odds=1)
    draft.weighed += parts
    left = comparison.less_constants(residual - comparison.fitted(*parts))
    share, log_odds = stack(draft, comparison, held_out, deep, parts, left)

    # Less than this is not worth scoring, and would rank users who cannot be told apart.
    share *= share**2 * total(comparison.weight * deep**2) > WIDE.min_effect_size * comparison.noise(left)
    networks.slope.fill_(share)
    for part in parts:
        if (1 - share) ** 2 * part.fit.size > WIDE.min_effect_size:
            draft.add_effect(part._replace(loadings=(1 - share) * part.loadings))
    return log_odds, residual - share * deep - comparison.fitted(*draft.parts)


def _shrink_averages(draft: Draft, comparison: Comparison, variances: Tensor, log_odds: float) -> None:
    """Averages are weighted by precision, so that a few noisy users cannot move everyone else's effect."""
    means = totals(draft.means() @ comparison.weight) / total(comparison.weight)
    effects = means[1:] - means[0]
    all_idle = WIDE.all_idle_odds * min(1, 3 * math.exp(-log_odds))  # an effect that varies is not idle
    change = shrink_averages(effects, variances, all_idle) - effects
    draft.add_constants(torch.cat([change.new_zeros(1), change]))
