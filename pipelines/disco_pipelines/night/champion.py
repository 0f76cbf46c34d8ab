"""The model that scores tonight: which it is, whether it fits the config, and whether it is on hold."""

import json

from disco.errors import DiscoError
from disco.evaluation.records import Assessment
from disco.evaluation.safety import Hold
from disco_pipelines.night import challenger as judging
from disco_pipelines.night.context import Night
from disco_pipelines.night.tables import gate
from disco_pipelines.night.verdicts import measure_alone, stored_safety, update_safety
from disco_pipelines.registry.versions import Version


def scoring_model(night: Night) -> Version | None:
    challenger = night.challenger()
    if night.is_backfill and challenger and challenger.decision and challenger.decision.promote:
        return challenger
    return night.champion()


def usable_model(night: Night) -> Version:
    gate(night)
    model = scoring_model(night)
    if model is None:
        challenger = night.challenger()
        reasons = (
            challenger.decision.reasons
            if challenger and challenger.decision
            else ("Run `disco promote` first.",)
        )
        raise DiscoError(" ".join(("There is no champion to score with.", *reasons)))
    profile = night.registry.profile(model)
    missing = [feature.name for feature in profile.features if feature.name not in night.config.features]
    if missing:
        raise DiscoError(
            f"The champion, version {model.number}, needs features that the config lacks: {missing}."
        )
    if profile.outcome.name != night.config.exposures.outcome:
        raise DiscoError(
            f"The champion, version {model.number}, predicts another outcome: {profile.outcome.name!r}."
        )
    if settings := night.registry.other_outcome(model):
        raise DiscoError(
            f"The champion, version {model.number}, predicts another outcome: it was trained with "
            f"{json.dumps(settings, ensure_ascii=False)}. `disco run` trains a model for the new one."
        )
    return model


def evidence(night: Night, model: Version) -> tuple[Assessment | None, dict[str, float]]:
    """The model that scores on tonight's holdout, if it can be measured there, and its figures."""
    challenger = night.challenger()
    if challenger and challenger.decision and model.number == challenger.number:
        evaluation = judging.evaluate(night)
        return evaluation.challenger, evaluation.metrics()
    if challenger and challenger.decision and model.number == challenger.compared_with:
        found = judging.evaluate(night).champion
    else:
        found = measure_alone(night, model)
    return found, found.metrics() if found else {}


def current_hold(night: Night, model: Version) -> Hold | None:
    return update_safety(night, model, stored_safety(night, model), evidence(night, model)[0]).hold


def describe_hold(version: int, hold: Hold, has_list: bool) -> str:
    effect = (
        "its offers are withheld, and only exploration is given" if has_list else "do not act on its scores"
    )
    return (
        f"Version {version} is on hold since {hold.since}: {effect}. {hold.reason} "
        "The hold ends when an evaluation measures a gain."
    )
