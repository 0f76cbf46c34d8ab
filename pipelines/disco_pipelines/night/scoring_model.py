"""The model that scores tonight: which it is, whether it fits the config, and whether it is on hold."""

import json
from pathlib import Path

import pyarrow.dataset as ds

from disco.data import columns
from disco.data.profile import Profile
from disco.errors import DiscoError
from disco.evaluation.evaluator import unlearned_sides, why_incomparable
from disco.evaluation.holds import Hold, Safety, review_holdout, review_ledger
from disco.evaluation.records import Assessment, Evaluation
from disco_pipelines.night import publishing
from disco_pipelines.night.context import Night
from disco_pipelines.night.earlier_lists import ledger_of
from disco_pipelines.night.workspace import cached_record
from disco_pipelines.registry.versions import Version


def scoring_model(night: Night) -> Version | None:
    """The champion, or a backfill's promoted challenger, which does not get the alias."""
    decision = night.is_backfill and night.decision()
    return night.challenger() if decision and decision.promote else night.champion()


def usable_model(night: Night) -> Version:
    model = scoring_model(night)
    if model is None:
        reasons = decision.reasons if (decision := night.decision()) else ("Run `disco promote` first.",)
        raise DiscoError(" ".join(("There is no champion to score with.", *reasons)))
    profile, subject = night.registry.profile(model), f"The champion, version {model.number},"
    if missing := [feature.name for feature in profile.features if feature.name not in night.config.features]:
        raise DiscoError(f"{subject} needs features that the config lacks: {missing}.")
    if profile.outcome.name != night.config.exposures.outcome:
        raise DiscoError(f"{subject} predicts another outcome: {profile.outcome.name!r}.")
    if unlearned := unlearned_sides(profile, night.config.exposures.cost, night.config.guardrails):
        raise DiscoError(f"{subject} has not learned {unlearned}. `disco run` trains a model that does.")
    if settings := night.registry.other_outcome(model):
        raise DiscoError(
            f"{subject} predicts another outcome: it was trained with "
            f"{json.dumps(settings, ensure_ascii=False)}. `disco run` trains a model for the new one."
        )
    return model


def was_judged(night: Night, model: Version | None) -> bool:
    """Whether the model was the challenger or the champion in a decision that was made tonight."""
    new = night.challenger()
    return bool(model and new and new.decision and model.number in (new.number, new.compared_with))


def measure(night: Night, model: Version) -> tuple[Assessment | None, dict[str, float]]:
    """The model's assessment and metrics on tonight's holdout, if it can be measured there."""
    if was_judged(night, model):
        evaluation: Evaluation = night.results["evaluate"]
        if model.number == night.results["train"].number:
            return evaluation.challenger, evaluation.metrics()
        found = evaluation.champion
    else:
        found = _measure_alone(night, model)
    return found, found.metrics() if found else {}


def measurable_profile(night: Night, model: Version) -> Profile | None:
    """That of tonight's exposures, if the model can be measured on them."""
    tonight, same_split = night.preparation.profile, model.split == night.preparation.split
    if tonight is None or night.gate.training_faults:
        return None
    profile = night.registry.profile(model)
    if why_incomparable(profile, tonight, same_split=same_split):
        return None
    if tonight.treatment.assignment == "targeted" != profile.treatment.assignment:
        return None  # it has no estimate of the propensities to weigh tonight's rows by
    return tonight


def _measure_alone(night: Night, model: Version) -> Assessment | None:
    if not (tonight := measurable_profile(night, model)):
        return None

    def work(_: Path) -> Evaluation:
        from disco_pipelines.distributed.evaluation_job import evaluate

        night.start_ray()
        exposures = night.prepared / "exposures"
        return evaluate(exposures, night.load_model(model), None, night.config, tonight=tonight)

    folder = night.folder("measure", model.source, night.config.budget)
    return cached_record(folder, Evaluation, work).challenger


def has_pasts(night: Night) -> bool:
    return night.preparation.repeats and not night.gate.training_faults


def spends_personally(night: Night, model: Version) -> bool:
    """The personal scores spend the budget if there are any, unless they measure worse."""
    found, _ = measure(night, model)
    worse = found and found.history and not found.history.used
    return has_pasts(night) and not worse and night.load_model(model).reads_history


def current_hold(night: Night, model: Version) -> Hold | None:
    return update_safety(night, model, stored_safety(night, model), measure(night, model)[0]).hold


def stored_safety(night: Night, model: Version) -> Safety:
    """The verdict in the registry. A version without one keeps any hold that it was published under."""
    if model.safety:
        return model.safety
    for manifest in publishing.published_before(night.output):
        if manifest.model_version == model.number and manifest.hold:
            since = min(manifest.hold.since, night.as_of)
            return Safety(as_of=since, hold=manifest.hold.model_copy(update={"since": since}))
    return Safety(as_of=min(model.as_of, night.as_of))


def update_safety(night: Night, model: Version, before: Safety, found: Assessment | None) -> Safety:
    """Tonight's verdict on the model. A backfill's never replaces one that rests on later evidence."""
    population = ds.dataset(night.prepared / "population")
    eligible = population.count_rows(filter=ds.field(columns.ELIGIBLE))
    safety = review_holdout(before, night.as_of, found, night.config.budget, eligible)
    safety = review_ledger(safety, night.as_of, ledger_of(night))
    if night.as_of >= before.as_of:
        night.registry.store_safety(model, safety)
    return safety
