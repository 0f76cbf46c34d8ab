"""The steps of learning from histories, in order. They run on one worker's CPU."""

import numpy as np

from disco.model.nn.predictor import Predictor
from disco.model.spec import HistorySpec
from disco.model.training.history.bend import fit_bend
from disco.model.training.history.likelihood import FilterFit, prior_for
from disco.model.training.history.targeting import arms_follow_pasts, with_corrected_levels
from disco.model.training.history.trust import trust_in_differences
from disco.model.training.hyperparameters import HISTORY
from disco.model.training.repeats import Repeats


def learn_histories(predictor: Predictor, repeats: Repeats) -> tuple[Predictor, bool]:
    """Also says whether offers followed users' pasts, in a log that does not say so."""
    fitted = _fit(predictor, repeats)
    if repeats.designed or not fitted.history or not arms_follow_pasts(fitted, repeats):
        return fitted, False
    return _fit(with_corrected_levels(predictor, fitted, repeats), repeats), True


def _fit(predictor: Predictor, repeats: Repeats) -> Predictor:
    """Returns the predictor as it was, unless pasts clearly help to predict outcomes."""
    prior = prior_for(predictor)
    traits = len(prior.log_rates)
    sample = repeats.first(min(HISTORY.max_rows, HISTORY.max_cells // traits**2))
    time = sample.log.visits.time
    if not len(gaps := (time - time[sample.last])[sample.last >= 0]):
        return predictor
    # The mean gap, because the median of exposures that come in bursts would be seconds.
    spec = HistorySpec(traits=traits, usual_gap=gaps.mean(), shortest_gap=np.quantile(gaps, 0.05))
    fitted = predictor.with_history(spec)
    assert fitted.history
    fit = FilterFit(fitted, fitted.history, sample, prior)
    if not fit.run() > HISTORY.min_gain:
        return predictor
    fit_bend(fit)
    fitted.history.trust.fill_(trust_in_differences(fitted, sample))
    return fitted
