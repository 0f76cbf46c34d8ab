"""The stages that make and judge tonight's model: train, evaluate and promote."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from disco.errors import ConfigError, DiscoError
from disco.evaluation.promotion import decide
from disco.evaluation.records import Decision, Evaluation
from disco.evaluation.safety import inherited
from disco_pipelines.night.context import Night
from disco_pipelines.night.status import explain
from disco_pipelines.night.tables import prepare, validate
from disco_pipelines.night.verdicts import stored_safety, update_safety
from disco_pipelines.night.workspace import once, read_record, write_record
from disco_pipelines.registry.versions import Version


class Failure(BaseModel):
    """Why there is no challenger. The champion scores anyway, and the night ends with this error."""

    message: str
    exit_code: int = 1


def failure(night: Night) -> Failure | None:
    return read_record(_failure_file(night), Failure)


def _failure_file(night: Night) -> Path:
    return night.work / f"failure-{night.model_fingerprint}.json"


@contextmanager
def _attempt(night: Night, stage: str) -> Iterator[None]:
    """Counts as failed from the start, because a process that is killed cannot say so afterwards."""
    write_record(_failure_file(night), Failure(message=f"`disco {stage}` was stopped before it finished."))
    try:
        yield
    except Exception as error:
        code = error.exit_code if isinstance(error, DiscoError) else 1
        write_record(_failure_file(night), Failure(message=explain(error), exit_code=code))
        night.run.end(succeeded=False)
        raise
    _failure_file(night).unlink()


def train(night: Night) -> Version:
    if challenger := night.challenger():
        return challenger
    profile, prepared = validate(night), prepare(night)
    with _attempt(night, "train"), night.display.stage("train") as line:
        from disco_pipelines.distributed.training_job import TrainingJob
        from disco_pipelines.registry.packaging import log_model

        night.start_ray()
        folder = night.folder("train", night.model_fingerprint)
        folder.mkdir(exist_ok=True)
        job = TrainingJob(night.prepared / "exposures", profile, night.config.model, folder)
        line.fraction = job.fraction
        weights = job.run(night.config.train)

        night.run.log_losses(job.history())
        night.run.log_text("profile.json", profile.model_dump_json())
        night.run.tag("weights", " ".join(digest[:16] for digest in weights))
        model = log_model(night.run.id, job.model, prepared.feature_types)
        challenger = night.registry.register(
            night.run, model, night.model_fingerprint, night.as_of, prepared.split
        )
        workers = "1 worker" if len(weights) == 1 else f"{len(weights)} workers"
        line.result = f"version {challenger.number}, from {profile.rows:,} rows on {workers}"
    return challenger


def opponent(night: Night, challenger: Version) -> Version | None:
    """The champion that the challenger was judged against, or is about to be."""
    if challenger.decision:
        return night.registry.version(challenger.compared_with)
    champion = night.champion()
    crowned_before_a_crash = champion and champion.number == challenger.number
    return night.registry.version(challenger.replaces) if crowned_before_a_crash else champion


def evaluate(night: Night) -> Evaluation:
    challenger = train(night)
    champion, prepared = opponent(night, challenger), prepare(night)

    def work(_: Path) -> Evaluation:
        with _attempt(night, "evaluate"), night.display.stage("evaluate") as line:
            from disco_pipelines.distributed.evaluation_job import evaluate as evaluate_models
            from disco_pipelines.distributed.scoring_job import load_model
            from disco_pipelines.report import uplift_figures

            night.start_ray()
            evaluation = evaluate_models(
                night.prepared / "exposures",
                load_model(night.saved_model(challenger)),
                load_model(night.saved_model(champion)) if champion else None,
                night.config,
                same_split=champion is None or champion.split == prepared.split,
                same_outcome=champion is None or not night.registry.other_outcome(champion),
            )
            night.run.log_metrics(evaluation.metrics())
            for suffix, figure in uplift_figures(evaluation).items():
                night.run.log_figure(f"uplift_curves/{suffix}.png", figure)
            line.result = f"{evaluation.rows:,} held-out rows"
            return evaluation

    budget = night.config.model_dump(include={"budget"})
    return once(
        night.folder("evaluate", challenger.source, champion and champion.source, budget), Evaluation, work
    )


def promote(night: Night, force: bool = False) -> Decision:
    if force and not night.challenger():
        raise ConfigError(
            f"There is no challenger for {night.as_of} under this config, so there is nothing to force. "
            "Give its night with --as-of, or run `disco promote` without --force first."
        )
    challenger = train(night)
    if challenger.decision and (challenger.decision.promote or not force):
        return challenger.decision
    champion, evaluation = opponent(night, challenger), evaluate(night)
    with _attempt(night, "promote"), night.display.stage("promote") as line:
        decision = challenger.decision or _judge(night, challenger, champion, evaluation)
        forced = force and not decision.promote
        if forced:
            overridden = (f"Overridden: {reason}" for reason in decision.reasons)
            decision = Decision(promote=True, reasons=("It was promoted with --force.", *overridden))
            if evaluation.challenger.faults:
                _accept_faults(night, challenger)
        # The alias moves first: a rerun after a crash here finds no decision, and makes the same one again.
        if decision.promote and not night.is_backfill:
            night.registry.crown(challenger)
        night.registry.record(challenger, decision, champion, forced)
        line.result = f"version {challenger.number} is {'' if decision.promote else 'not '}promoted"
    return decision


def _judge(night: Night, challenger: Version, champion: Version | None, evaluation: Evaluation) -> Decision:
    """Stores both models' verdicts, so that the loser has one if it is ever forced through or restored."""
    old = None
    if champion:
        old = update_safety(night, champion, stored_safety(night, champion), evaluation.champion)
    new = update_safety(night, challenger, inherited(old, evaluation, night.as_of), evaluation.challenger)
    return decide(
        evaluation,
        champion_age(night, champion) if champion else None,
        night.config.promotion,
        challenger_hold=new.hold,
        champion_hold=old.hold if old else None,
    )


def _accept_faults(night: Night, challenger: Version) -> None:
    judged = night.registry.version(challenger.number) or challenger
    night.registry.store_safety(judged, stored_safety(night, judged).accepting_faults())


def champion_age(night: Night, champion: Version) -> int:
    """In days, since it trained or was restored. One that 0.2.0 dated far in the future counts as old."""
    restored_on = champion.restored_on
    if restored_on and restored_on <= night.as_of:
        return (night.as_of - restored_on).days
    if restored_on and not night.is_backfill:  # the nights run behind the calendar
        night.registry.restart_age(champion, night.as_of)
        return 0
    return abs(night.as_of - champion.as_of).days
