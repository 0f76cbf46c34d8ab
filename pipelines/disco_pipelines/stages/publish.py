"""Publishes the night's tables and report, and points `latest.json` at them."""

from disco.allocation.totals import Allocation
from disco.data.columns import suffixes
from disco.errors import DiscoError
from disco.evaluation.holds import Hold
from disco_pipelines.night import publishing
from disco_pipelines.night.context import Night
from disco_pipelines.night.earlier_lists import ledger_of, outcome_key
from disco_pipelines.night.failures import training_failure
from disco_pipelines.night.publishing import Manifest, Scoring
from disco_pipelines.night.scoring_model import current_hold, measure, scoring_model, usable_model
from disco_pipelines.night.workspace import digest
from disco_pipelines.report.money_wording import doubts
from disco_pipelines.report.wording import hold_ends, targeting, wrong_direction

ON_HOLD = 4  # the exit code
FROM_ALLOCATION = ("personal", "cost_factors", "limits", "min_return", "measured")


class PublishedWithErrors(DiscoError):
    """Training failed, or the model is on hold, or both."""


def stored_result(night: Night) -> Manifest | None:
    """What this input and config have already published, unless a rerun would now publish something else."""
    challenger, model = night.challenger(), scoring_model(night)
    if not (challenger and challenger.decision and model and model.safety):
        return None
    wanted = night.fingerprint("publish"), challenger.number, model.number, challenger.decision.reasons
    for found in publishing.published_for(night.output, night.as_of):
        same = (found.fingerprint, found.challenger_version, found.model_version, found.reasons) == wanted
        # A backfill's verdict is not stored, so it may be on hold when the model is not.
        if same and (found.hold == model.safety.hold or (night.is_backfill and found.hold)):
            return found if night.is_backfill or publishing.is_latest(night.output, found) else None
    return None


def run(night: Night) -> Manifest:
    scoring: Scoring = night.results["score"]
    allocation: Allocation | None = night.results["allocate"]
    model, challenger, decision = usable_model(night), night.challenger(), night.decision()
    judged = challenger.number if challenger and decision else None
    found, metrics = measure(night, model)
    hold, failure = current_hold(night, model), training_failure(night)
    budget, ledger, warnings = night.config.budget, ledger_of(night), scoring.warnings
    warnings += wrong_direction(found, night.config.exposures)
    warnings += tuple(doubts(allocation)) if allocation else ()
    if (
        budget
        and not night.config.exposures.cost
        and (unpriced := budget.unpriced(night.registry.profile(model).treatment.arms[1:]))
    ):
        warnings += (
            f"budget.cost has no cost for {unpriced}, so nobody gets that. List it in budget.withdrawn.",
        )
    if not decision:
        why = failure and f"Training failed, so the champion scored. {failure.message}"
        warnings = (why or "No challenger was judged.", *warnings)
    # A model that was forced through is not on hold for its faults, but they are still reported.
    faults = tuple(f"The model that scored fails a check. {fault}" for fault in found.faults) if found else ()
    held = (_describe_hold(model.number, hold, bool(allocation)),) if hold else ()

    with night.reporter.stage("publish") as line:
        from disco_pipelines.report.page import Report

        loaded = night.load_model(model)
        report = Report(
            config=night.config,
            as_of=night.as_of,
            model_version=model.number,
            promoted=model.number == judged,
            profile=loaded.profile,
            findings=loaded.findings,
            assessment=found,
            hold=hold,
            decision=decision,
            allocation=allocation,
            ledger=ledger,
            gate=night.gate,
            left_out=night.preparation.left_out,
            warnings=warnings,
        ).render()
        tables, rows = {name: night.folders["score"] / name for name in scoring.rows}, dict(scoring.rows)
        if allocation:
            tables["assignments"] = night.folders["allocate"] / "assignments"
            rows["assignments"] = allocation.users
        made_from = night.fingerprint("publish"), night.preparation.lists, model.source
        identity = digest(*made_from, judged, decision, warnings, hold)
        folder = f"nights/{night.as_of}-{identity}"
        manifest = Manifest(
            name=night.config.name,
            as_of=night.as_of,
            model_version=model.number,
            promoted=model.number == judged,
            challenger_version=judged,
            reasons=decision.reasons if decision else (),
            warnings=(*warnings, *held, *faults),
            hold=hold,
            notices=tuple(night.gate.notices),
            report=f"{folder}/{publishing.REPORT}",
            tables={name: f"{folder}/{name}" for name in tables},
            rows=rows,
            arms=suffixes(loaded.arms),
            metrics=metrics,
            findings=loaded.findings.model_dump(),
            targeting=targeting(found, model_targeted=loaded.findings.targeted),
            budget=allocation.model_dump(include={"total", "spend", "gain"}) if allocation else None,
            paid_on_outcome={offer: budget.cost[offer] for offer in budget.paid_on_outcome} if budget else {},
            **({} if allocation is None else {name: getattr(allocation, name) for name in FROM_ALLOCATION}),
            better=night.config.exposures.better or "higher",
            ledger=ledger,
            outcome_key=outcome_key(night.config),
            fingerprint=night.fingerprint("publish"),
        )
        night.run.log_text(publishing.REPORT, report)
        night.run.log_ledger(ledger)
        night.run.end(succeeded=failure is None)
        publishing.publish_folder(night.output, manifest, tables, report)
        if not night.is_backfill:
            publishing.point_latest_at(night.output, manifest)
        line.result = folder + (" (a backfill: latest.json is unchanged)" if night.is_backfill else "")
    return manifest


def conclude(night: Night) -> None:
    manifest: Manifest = night.results["publish"]
    version, hold, failure = manifest.model_version, manifest.hold, training_failure(night)
    messages = [_describe_hold(version, hold, bool(manifest.budget))] if hold else []
    if failure:
        messages.append(f"Training failed, so the champion, version {version}, scored. {failure.message}")
    if messages:
        error = PublishedWithErrors("\n".join(messages))
        error.exit_code = failure.exit_code if failure else ON_HOLD
        raise error


def _describe_hold(version: int, hold: Hold, has_list: bool) -> str:
    effect = (
        "its offers are withheld, and only exploration is given" if has_list else "do not act on its scores"
    )
    return (
        f"Version {version} is on hold since {hold.since}: {effect}. {hold.reason} "
        f"The hold ends when {hold_ends(hold)}."
    )
