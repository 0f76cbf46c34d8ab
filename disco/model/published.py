"""The model's columns in the published tables.

Registered models import `score_columns` from this module, so its name and path are a stored format.
"""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from disco.data import columns
from disco.data.labels import Table, as_numbers
from disco.model.api import DiscoModel
from disco.model.inference import scoring
from disco.model.inference.posterior import Evidence, Posterior
from disco.model.nn.predictor import Treated
from disco.model.training.examples import read_treatment


def score_columns(model: DiscoModel, table: Table) -> dict[str, np.ndarray]:
    outcomes = model.outcomes(table)
    uplifts = scoring.uplifts(model.predictor, outcomes)
    suffixes = list(columns.suffixes(model.arms).values())
    scores = _by_arm("outcome", suffixes, outcomes.T) | _by_arm("uplift", suffixes[1:], uplifts.T)
    if model.may_lack_comparisons:
        scores |= _by_arm("comparable", suffixes[1:], model.overlap(table).T)
    return scores


def counterfactual_columns(model: DiscoModel, latest: pa.Table) -> dict[str, np.ndarray | pa.Array]:
    """From the prepared `latest` table. An arm that the model never saw counts as no evidence."""
    evidence, suffixes = _evidence(model, latest), list(columns.suffixes(model.arms).values())
    estimate, all_luck, all_trait, same_again = np.split(
        scoring.ask(model.predictor, evidence, _reruns), np.arange(1, 4) * len(model.arms)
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


def next_outcome_forecasts(model: DiscoModel, pairs: pa.Table) -> dict[str, np.ndarray]:
    """Three forecasts of each prepared exposure's next outcome: Layer 3, consistency, and Layer 2."""
    predictor = model.predictor
    following = read_treatment(predictor, pairs, following=True)

    def forecasts(posterior: Posterior, rows: slice) -> Tensor:
        treated = Treated(*(part[..., rows].to(predictor.device) for part in following))
        layer_2 = predictor.forecast(posterior.users, treated)
        # Consistency: the same outcome again, plus the uplift of a change of arm.
        repeated = posterior.evidence.outcome + layer_2.mean - posterior.factual.mean
        repeated = torch.where(posterior.has_y, repeated.clamp(*predictor.family.bounds), layer_2.mean)
        return torch.stack([posterior.rerun(treated), repeated, layer_2.mean])

    answers = scoring.ask(predictor, _evidence(model, pairs), forecasts)
    return dict(zip(("model", "it_repeats", "ignore_it"), answers, strict=True))


def _evidence(model: DiscoModel, prepared: pa.Table) -> Evidence:
    predictor = model.predictor
    treated = read_treatment(predictor, prepared)
    outcome = torch.tensor(as_numbers(columns.OUTCOME, prepared[columns.OUTCOME]), dtype=torch.float32)
    everyone = torch.ones_like(treated.known)
    return Evidence(
        predictor.encoder(prepared), everyone, treated, outcome.masked_fill(~treated.known, torch.nan)
    )


def _reruns(posterior: Posterior, _: slice) -> Tensor:
    same_again = posterior.rerun(posterior.evidence.treated)[None]
    return torch.cat([posterior.expectation(), posterior.all_luck(), posterior.all_trait(), same_again])


def _by_arm(name: str, suffixes: list[str], values: np.ndarray) -> dict[str, np.ndarray]:
    return {f"{name}_{suffix}": column for suffix, column in zip(suffixes, values, strict=True)}
