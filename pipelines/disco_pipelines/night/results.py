"""The stages that turn the champion into tonight's results: score, allocate and publish."""

from pathlib import Path

from pydantic import BaseModel

from disco.allocation.totals import Allocation
from disco.data.columns import suffixes
from disco.evaluation.safety import Hold
from disco_pipelines.night import challenger as judging
from disco_pipelines.night import publishing
from disco_pipelines.night.champion import current_hold, describe_hold, evidence, scoring_model, usable_model
from disco_pipelines.night.context import Night
from disco_pipelines.night.publishing import Manifest
from disco_pipelines.night.tables import gate, prepare
from disco_pipelines.night.workspace import digest, once
from disco_pipelines.registry.versions import Version


class Scoring(BaseModel):
    rows: dict[str, int]  # for each table written
    warnings: tuple[str, ...]


def _score_folder(night: Night, model: Version) -> Path:
    return night.folder("score", model.source, night.config.score.device, night.config.gate)


def _allocate_folder(night: Night, model: Version, hold: Hold | None) -> Path:
    return night.folder("allocate", model.source, night.fingerprint, bool(hold))


def score(night: Night) -> Scoring:
    model = usable_model(night)

    def work(folder: Path) -> Scoring:
        with night.display.stage("score") as line:
            from disco_pipelines.distributed.batches import parquet_files
            from disco_pipelines.distributed.scoring_job import Scorer

            night.start_ray()
            config, population, latest = (
                night.config,
                night.prepared / "population",
                night.prepared / "latest",
            )
            files = len(parquet_files(population)) + len(parquet_files(latest))  # one comes out for each
            line.fraction = lambda: len(list(folder.glob("*/*.parquet"))) / files
            eligibility = bool(config.users and config.users.eligible)
            scorer = Scorer(night.saved_model(model), model.number, night.as_of, eligibility)
            rows = {"scores": scorer.write_scores(population, folder / "scores", config.score.device)}
            line.result = f"{rows['scores']:,} users, by version {model.number}"
            if gate(night).training_faults:
                return Scoring(
                    rows=rows, warnings=("There are no counterfactuals, because the exposures were refused.",)
                )
            rows["counterfactuals"] = scorer.write_counterfactuals(
                latest, folder / "counterfactuals", config.score.device
            )
            return Scoring(rows=rows, warnings=())

    return once(_score_folder(night, model), Scoring, work)


def allocate(night: Night) -> Allocation | None:
    score(night)
    model = usable_model(night)
    hold = current_hold(night, model)

    def work(folder: Path) -> Allocation:
        with night.display.stage("allocate") as line:
            from disco_pipelines.distributed.allocation_job import allocate as allocate_budget

            night.start_ray()
            scores, treatment = (
                _score_folder(night, model) / "scores",
                night.registry.profile(model).treatment,
            )
            given = allocate_budget(
                scores, folder / "assignments", treatment, night.config, night.as_of, explore_only=bool(hold)
            )
            line.result = f"expected spend {given.spend:,.0f} of {given.total:,.0f}"
            line.result += ", on exploration alone" if hold else ""
            return given

    return once(_allocate_folder(night, model, hold), Allocation, work) if night.config.budget else None


def finished(night: Night) -> Manifest | None:
    """What this input and config have already published, unless a rerun would now do better."""
    challenger, model = night.challenger(), scoring_model(night)
    if not (challenger and challenger.decision and model and model.safety):
        return None
    wanted = night.fingerprint, challenger.number, model.number, challenger.decision.reasons
    for found in publishing.published_for(night.output, night.as_of):
        same = (found.fingerprint, found.challenger_version, found.model_version, found.reasons) == wanted
        # A backfill's verdict is not stored, so it may be on hold when the model is not.
        if same and (found.hold == model.safety.hold or (night.is_backfill and found.hold)):
            return found if night.is_backfill or found == publishing.latest(night.output) else None
    return None


def publish(night: Night) -> Manifest:
    if done := finished(night):
        return done
    model, scoring, allocation = usable_model(night), score(night), allocate(night)
    challenger = night.challenger()
    decision = challenger.decision if challenger else None
    judged = challenger.number if challenger and decision else None
    promoted = model.number == judged
    (found, metrics), hold = evidence(night, model), current_hold(night, model)
    warnings = scoring.warnings if decision else (_why_no_challenger(night), *scoring.warnings)
    # A model that was forced through is not on hold for its faults, but they are still told.
    faults = tuple(f"The model that scored fails a check. {fault}" for fault in found.faults) if found else ()
    held = (describe_hold(model.number, hold, bool(allocation)),) if hold else ()

    with night.display.stage("publish") as line:
        from disco_pipelines.distributed.scoring_job import load_model
        from disco_pipelines.report import render

        loaded = load_model(night.saved_model(model))
        report = render(
            config=night.config,
            as_of=night.as_of,
            model_version=model.number,
            profile=loaded.profile,
            findings=loaded.findings,
            assessment=found,
            hold=hold,
            decision=decision,
            promoted=promoted,
            allocation=allocation,
            gate=gate(night),
            left_out=prepare(night).left_out,
            warnings=warnings,
        )
        tables = {name: _score_folder(night, model) / name for name in scoring.rows}
        rows = dict(scoring.rows)
        if allocation:
            tables["assignments"] = _allocate_folder(night, model, hold) / "assignments"
            rows["assignments"] = allocation.users
        identity = digest(night.fingerprint, model.source, judged, decision, warnings, hold)
        folder = f"nights/{night.as_of}-{identity}"
        manifest = Manifest(
            name=night.config.name,
            as_of=night.as_of,
            model_version=model.number,
            promoted=promoted,
            challenger_version=judged,
            reasons=decision.reasons if decision else (),
            warnings=(*warnings, *held, *faults),
            hold=hold,
            notices=tuple(gate(night).notices),
            report=f"{folder}/{publishing.REPORT}",
            tables={name: f"{folder}/{name}" for name in tables},
            rows=rows,
            arms=suffixes(loaded.arms),
            metrics=metrics,
            findings=loaded.findings.model_dump(),
            budget=allocation.model_dump(include={"total", "spend", "gain"}) if allocation else None,
            fingerprint=night.fingerprint,
        )
        night.run.log_text(publishing.REPORT, report)
        night.run.end(succeeded=night_error(night) is None)
        publishing.publish_folder(night.output, manifest, tables, report)
        if not night.is_backfill:
            publishing.point_latest_at(night.output, manifest)
        line.result = folder + (" (a backfill: latest.json is unchanged)" if night.is_backfill else "")
    return manifest


def night_error(night: Night) -> judging.Failure | None:
    """Why the night must end in an error, even though the champion has scored."""
    challenger = night.challenger()
    if challenger and challenger.decision:
        return None
    if faults := gate(night).training_faults:
        return judging.Failure(message="\n- ".join(["The exposures were refused:", *faults]), exit_code=3)
    return judging.failure(night)


def _why_no_challenger(night: Night) -> str:
    error = night_error(night)
    return (
        f"Training failed, so the champion scored. {error.message}" if error else "No challenger was judged."
    )
