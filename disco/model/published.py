"""The model's columns in the published tables.

Registered models import `score_columns` from this module, so its name and path are a stored format.
"""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from disco.data import columns
from disco.data.history import Visits, last_closed
from disco.data.labels import Table
from disco.model.api import DiscoModel
from disco.model.inference import scoring
from disco.model.inference.evidence import History, Rows, from_prepared, prepared_log, prepared_visits
from disco.model.inference.posterior import Posterior
from disco.model.nn.predictor import Treated

LEVEL = 0.95


def score_columns(model: DiscoModel, table: Table) -> dict[str, np.ndarray]:
    outcomes = model.outcomes(table)
    return _scores(model, table, outcomes) | _sides(model, table, {"": outcomes})


def nightly_columns(
    model: DiscoModel, users: pa.Table, exposures: pa.Table | None, today: float
) -> dict[str, np.ndarray]:
    """`score_columns`, intervals and personal scores. `exposures` holds every finished one of these users."""
    predictor, (outcomes, intervals), history = model.predictor, _with_intervals(model, users), None
    if predictor.history and exposures is not None:
        tonight = np.full(len(users), np.nextafter(today, np.inf))
        asked = Visits(np.asarray(users[columns.USER_HASH]), tonight)
        history = History(prepared_log(predictor, exposures), asked)
    means, uplifts = scoring.personal(predictor, users, history, outcomes)
    suffixes = list(columns.suffixes(model.arms).values())
    scores = _scores(model, users, outcomes) | intervals | _by_arm("personal_uplift", suffixes[1:], uplifts.T)
    if not predictor.history:
        return scores | _sides(model, users, {"": outcomes})
    sides = _sides(model, users, {"": outcomes, "personal_": means})
    return scores | _by_arm("personal_outcome", suffixes, means.T) | sides


def counterfactual_columns(model: DiscoModel, exposures: pa.Table) -> dict[str, np.ndarray | pa.Array]:
    """For the rows marked LATEST. The others are their history."""
    predictor, latest = model.predictor, exposures.filter(exposures[columns.LATEST])
    evidence, suffixes = from_prepared(predictor, latest), list(columns.suffixes(model.arms).values())
    history = (
        History(prepared_log(predictor, exposures), prepared_visits(latest)) if predictor.history else None
    )
    estimate, all_luck, all_trait, same_again = np.split(
        scoring.ask(predictor, evidence, _reruns, history), np.arange(1, 4) * len(model.arms)
    )
    published: dict[str, np.ndarray | pa.Array] = {
        "observed_arm": latest[columns.ARM].combine_chunks(),
        "observed_outcome": latest[columns.OUTCOME].combine_chunks(),
        **_by_arm("counterfactual", suffixes, estimate),
        **_by_arm("all_luck", suffixes, all_luck),
        **_by_arm("all_trait", suffixes, all_trait),
    }
    if model.profile.outcome.binary:
        known, offered = evidence.treated.known.numpy(), evidence.treated.arm.numpy() > 0
        happened = evidence.outcome.numpy() == 1
        published |= {
            "p_consistency": pa.array(np.where(happened, same_again[0], 1 - same_again[0]), mask=~known),
            "p_necessity": pa.array(1 - estimate[0], mask=~(known & offered & happened)),
            "p_sufficiency": pa.array(estimate[1:].max(0), mask=~(known & ~offered & ~happened)),
        }
    return published


def forecasts_from_past(model: DiscoModel, exposures: pa.Table) -> dict[str, np.ndarray]:
    """Three forecasts of each exposure's outcome: the model's, consistency's, and Layer 2's.

    They are NaN for an exposure with no past.
    """
    predictor = model.predictor
    log = prepared_log(predictor, exposures)
    last = last_closed(log.visits, log.visits, model.profile.window)
    later = log.part(np.flatnonzero(last >= 0), torch.device("cpu"))
    earlier = log.part(last[last >= 0], torch.device("cpu"))

    def given(rows: Rows) -> Treated:
        return later.evidence.part(rows, predictor.device).treated

    def from_last(posterior: Posterior, rows: Rows) -> Tensor:
        layer_2 = predictor.forecast(posterior.users, given(rows))
        # Consistency: the same outcome again, plus the uplift of a change of arm.
        repeated = posterior.evidence.outcome + layer_2.mean - posterior.factual.mean
        return torch.stack([posterior.rerun(given(rows)), repeated.clamp(*predictor.family.bounds)])

    forecasts = np.full((3, len(exposures)), np.nan)
    forecasts[:2, later.rows] = scoring.ask(predictor, earlier.evidence, from_last)
    forecasts[2, later.rows] = scoring.ask(predictor, later.evidence, lambda each, _: each.factual.mean)
    if predictor.history:
        forecasts[0, later.rows] = scoring.own_outcomes(predictor, log, later)
    return dict(zip(("model", "it_repeats", "ignore_it"), forecasts, strict=True))


def _with_intervals(model: DiscoModel, table: Table) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Layer 2, and the columns of the uplifts' intervals. A model of an older release has none."""
    if model.predictor.uncertainty is None:
        return model.outcomes(table), {}
    outcomes, low, high = scoring.with_interval(model.predictor, table, LEVEL)
    offers = list(columns.suffixes(model.arms).values())[1:]
    return outcomes, _by_arm("low_uplift", offers, low.T) | _by_arm("high_uplift", offers, high.T)


def _scores(model: DiscoModel, table: Table, outcomes: np.ndarray) -> dict[str, np.ndarray]:
    uplifts = scoring.uplifts(model.predictor, outcomes)
    suffixes = list(columns.suffixes(model.arms).values())
    scores = _by_arm("outcome", suffixes, outcomes.T) | _by_arm("uplift", suffixes[1:], uplifts.T)
    if model.may_lack_comparisons:
        scores |= _by_arm("comparable", suffixes[1:], model.overlap(table).T)
    return scores


def _sides(model: DiscoModel, table: Table, outcomes: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """For the expected outcomes under each prefix. An arm that a side was not learned for has no column."""
    profile, suffixes = model.profile, columns.suffixes(model.arms)
    found = model.side_outcomes(table, np.stack([*outcomes.values()]))
    learned = {name: side.arms for name, side in zip(profile.sides, model.predictor.spec.sides, strict=True)}
    return {
        f"{prefix}{stem}_{suffixes[arm]}": levels[:, model.arms.index(arm)]
        for stem, name in columns.published_sides(profile.cost, profile.guardrails).items()
        for prefix, levels in zip(outcomes, found[name], strict=True)
        for arm in learned[name]
    }


def _reruns(posterior: Posterior, _: Rows) -> Tensor:
    same_again = posterior.rerun(posterior.evidence.treated)[None]
    return torch.cat([posterior.expectation(), posterior.all_luck(), posterior.all_trait(), same_again])


def _by_arm(name: str, suffixes: list[str], values: np.ndarray) -> dict[str, np.ndarray]:
    return {f"{name}_{suffix}": column for suffix, column in zip(suffixes, values, strict=True)}
