"""Keeps each version's verdict on its list up to date. `disco.evaluation.safety` has the rule."""

from pathlib import Path

import pyarrow.dataset as ds

from disco.data import columns
from disco.evaluation.evaluator import why_incomparable
from disco.evaluation.records import Assessment, Evaluation
from disco.evaluation.safety import Hold, Safety, review_holdout
from disco_pipelines.night import publishing
from disco_pipelines.night.context import Night
from disco_pipelines.night.tables import gate, prepare
from disco_pipelines.night.workspace import once
from disco_pipelines.registry.versions import Version

HARM_WARNING_OF_0_2 = "Hold tonight's list: on held-out users, it did harm."


def stored_safety(night: Night, model: Version) -> Safety:
    """Release 0.2.0 stored no verdict, but left a warning in the nights that it published."""
    if model.safety:
        return model.safety
    for manifest in publishing.published_before(night.output):
        if manifest.model_version == model.number and HARM_WARNING_OF_0_2 in manifest.warnings:
            since = min(manifest.as_of, night.as_of)
            reason = f"Its list did harm on the held-out users of {manifest.as_of}."
            return Safety(as_of=since, hold=Hold(since=since, cause="harm", reason=reason))
    return Safety(as_of=min(model.as_of, night.as_of))


def update_safety(night: Night, model: Version, before: Safety, found: Assessment | None) -> Safety:
    """Tonight's verdict on the model. A backfill's never replaces one that rests on later evidence."""
    population = ds.dataset([str(file) for file in (night.prepared / "population").glob("*.parquet")])
    eligible = population.count_rows(filter=ds.field(columns.ELIGIBLE))
    safety = review_holdout(before, night.as_of, found, night.config.budget, eligible)
    if night.as_of >= before.as_of:
        night.registry.store_safety(model, safety)
    return safety


def measure_alone(night: Night, model: Version) -> Assessment | None:
    """The model on tonight's holdout, for a night on which it met no challenger. None if that cannot be."""
    prepared = prepare(night)
    tonight = prepared.profile
    if tonight is None or gate(night).training_faults:
        return None
    if why_incomparable(night.registry.profile(model), tonight, same_split=model.split == prepared.split):
        return None

    def work(_: Path) -> Evaluation:
        from disco_pipelines.distributed.evaluation_job import evaluate
        from disco_pipelines.distributed.scoring_job import load_model

        night.start_ray()
        loaded = load_model(night.saved_model(model))
        return evaluate(night.prepared / "exposures", loaded, None, night.config, tonight=tonight)

    return once(night.folder("measure", model.source, night.config.budget), Evaluation, work).challenger
