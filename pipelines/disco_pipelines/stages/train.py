"""Trains tonight's challenger on Ray Train, and registers it."""

from disco.evaluation.changes import with_change
from disco_pipelines.night.context import Night
from disco_pipelines.night.earlier_lists import ledger_of
from disco_pipelines.night.failures import recording_failure, training_profile
from disco_pipelines.registry.versions import Version


def stored_result(night: Night) -> Version | None:
    return night.challenger()


def run(night: Night) -> Version:
    profile, prepared, fingerprint = training_profile(night), night.preparation, night.fingerprint("train")
    profile = with_change(profile, ledger_of(night), night.as_of, prepared.today)
    with recording_failure(night, "train"), night.reporter.stage("train") as line:
        from disco.model.api import Design
        from disco_pipelines.distributed.training_job import TrainingJob
        from disco_pipelines.registry.packaging import log_model

        night.start_ray()
        folder = night.folder("train", fingerprint)
        folder.mkdir(exist_ok=True)  # not emptied: it holds the checkpoints of an interrupted run
        design = Design(**night.config.exposures.model_dump(include=set(Design.model_fields)))
        job = TrainingJob(night.prepared / "exposures", profile, night.config.model, folder, design)
        line.fraction = job.fraction
        weights = job.run(night.config.train)

        night.run.log_losses(job.history())
        night.run.log_text("profile.json", profile.model_dump_json())
        night.run.tag("weights", " ".join(digest[:16] for digest in weights))
        model = log_model(night.run.id, job.model, prepared.feature_types)
        challenger = night.registry.register(night.run, model, fingerprint, night.as_of, prepared.split)
        workers = "1 worker" if len(weights) == 1 else f"{len(weights)} workers"
        line.result = f"version {challenger.number}, from {profile.rows:,} rows on {workers}"
    return challenger
