"""A user's frame as the prepared holdout that evaluation reads, for a model or for another tool's scores."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from disco.data import columns, frames
from disco.data.labels import Label
from disco.data.profile import Profile
from disco.data.user_hash import user_hashes
from disco.errors import ConfigError, DataError
from disco.evaluation.assessment import Scorer, shared_arms
from disco.interactive.outside_scores import COST, SCORE, OutsideScores, by_offer
from disco.model.api import DiscoModel

NEEDED = ("treatment", "control", "outcome")
ROLES = (*NEEDED, "user_id", "time", "propensity", "random", "offers", "sample_weight")


class Holdout(NamedTuple):
    scorer: Scorer
    rows: pd.DataFrame  # prepared, in the frame's order
    profile: Profile
    labels: tuple[Label, ...]


def of_model(model: DiscoModel, frame: pd.DataFrame, given: Mapping[str, Any]) -> Holdout:
    """The columns are named as in `fit`, except for the roles that are `given`."""
    trained, treatment = model.profile, model.profile.treatment
    if columns.USER_HASH in frame:  # a night's own prepared rows
        return Holdout(model, frame.reset_index(drop=True), trained, model.labels)
    features = [each for each in trained.features if each.name in (*frame, *model.used_features)]
    control, *doses = treatment.offers or treatment.arms[:1]
    known = {
        "features": [each.name for each in features],
        "categorical": [each.name for each in features if each.kind == "categorical"],
        "treatment": treatment.columns,
        "control": control,
        "offers": dict(zip(treatment.arms[1:], doses, strict=True)) if doses else None,
        "outcome": trained.outcome.name,
        "window": trained.window,
        "random": treatment.assignment != "targeted",
    }
    if not (model.design or given.keys() - NEEDED):
        warnings.warn(
            "This model does not record how its arms were given. Name any `user_id`, `time`, `propensity` "
            "or `random` column that the frame has, or pass `propensity=None` if there is none.",
            stacklevel=3,
        )
    known |= dict(model.design or ())
    if (weights := known.pop("sample_weight", False)) in list(frame) and isinstance(weights, str):
        known["sample_weight"] = weights
    elif weights and "sample_weight" not in given:
        raise ConfigError(
            "The model was fitted with weights. Pass this frame's as `sample_weight`, "
            "or `sample_weight=None` if its rows were not sampled."
        )
    rows, profile, labels = _prepared(frame, known, given)
    shared = shared_arms(trained, profile)
    if shared[:1] != treatment.arms[:1] or len(shared) < 2:
        raise DataError(
            f"The frame needs the model's control and one of its offers, {list(treatment.arms)}. "
            f"It has {list(profile.treatment.arms)}."
        )
    return Holdout(model, rows, profile, labels)


def of_scores(scores: Any, costs: Any, frame: pd.DataFrame, given: Mapping[str, Any]) -> Holdout:
    """`costs` is a frame like `scores`, or None."""
    found = by_offer(scores, "scores", SCORE, frame)
    found |= {} if costs is None else by_offer(costs, "cost", COST, frame)
    if missing := [role for role in NEEDED if role not in given]:
        raise ConfigError(f"With scores in place of a model, name the frame's {' and '.join(missing)}.")
    known = {"features": list(found), "categorical": (), "offers": None}
    rows, profile, labels = _prepared(frame.assign(**found), known, given)
    # Scores make no forecast of a user's next outcome, so there is no Layer 3 to measure.
    return Holdout(OutsideScores.of(profile), rows.drop(columns=columns.REPEATED), profile, labels)


def _prepared(
    frame: pd.DataFrame, known: dict[str, Any], given: Mapping[str, Any]
) -> tuple[pd.DataFrame, Profile, tuple[Label, ...]]:
    if unknown := [name for name in given if name not in ROLES]:
        raise ConfigError(f"`evaluate` has no argument {unknown[0]!r}. It takes these roles: {ROLES}.")
    roles = known | dict(given)
    if isinstance(roles["treatment"], str):
        roles["treatment"] = [roles["treatment"]]
    weights = roles.pop("sample_weight", None)
    rows, profile, labels = frames.prepare(frame, frames.Roles(**roles))
    if weights is not None:
        rows[columns.WEIGHT] = frames.read_weights(frame, weights)
    # Without ids, rows are numbered. They are hashed too, so that those with the lowest are a fair sample.
    ids = frame[roles["user_id"]] if roles.get("user_id") else rows[columns.USER_HASH]
    rows[columns.USER_HASH] = user_hashes(ids)
    return frames.with_typed_features(rows, profile), profile, labels
