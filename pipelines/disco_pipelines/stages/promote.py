"""Decides whether the challenger becomes the champion, and records why in the registry."""

from disco.errors import ConfigError
from disco.evaluation.changes import age_limit
from disco.evaluation.holds import inherited
from disco.evaluation.promotion import decide
from disco.evaluation.records import Decision, Evaluation
from disco_pipelines.night.context import Night
from disco_pipelines.night.failures import recording_failure
from disco_pipelines.night.scoring_model import stored_safety, update_safety
from disco_pipelines.registry.versions import Version


def stored_result(night: Night) -> Decision | None:
    if night.force and not night.challenger():
        raise ConfigError(
            f"There is no challenger for {night.as_of} under this config, so there is nothing to force. "
            "Give its night with --as-of, or run `disco promote` without --force first."
        )
    decision = night.decision()
    return decision if decision and (decision.promote or not night.force) else None


def run(night: Night) -> Decision:
    challenger, evaluation = night.results["train"], night.results["evaluate"]
    champion = night.champion_to_beat(challenger)
    with recording_failure(night, "promote"), night.reporter.stage("promote") as line:
        decision = challenger.decision or _judge(night, challenger, champion, evaluation)
        forced = night.force and not decision.promote
        if forced:
            overridden = (f"Overridden: {reason}" for reason in decision.reasons)
            decision = Decision(promote=True, reasons=("It was promoted with --force.", *overridden))
            if evaluation.challenger.faults:
                judged = night.registry.version(challenger.number) or challenger  # with its new verdict
                night.registry.store_safety(judged, stored_safety(night, judged).accepting_faults())
        # The alias moves first: a rerun after a crash here finds no decision, and makes the same one again.
        if decision.promote and not night.is_backfill:
            night.registry.set_champion(challenger)
        night.registry.record(challenger, decision, champion, forced)
        line.result = f"version {challenger.number} is {'' if decision.promote else 'not '}promoted"
    return decision


def _judge(night: Night, challenger: Version, champion: Version | None, evaluation: Evaluation) -> Decision:
    """Stores both models' verdicts, so that the loser has one if it is ever forced through or restored."""
    old, age, share_of_rows, rule = None, None, 1.0, night.config.promotion
    if champion:
        old = update_safety(night, champion, stored_safety(night, champion), evaluation.champion)
        age = champion_age(night, champion)
        tonight, window = night.registry.profile(challenger), night.config.exposures.outcome_window_days or 0
        share_of_rows = tonight.rows / night.registry.profile(champion).rows
        rule = age_limit(rule, tonight.treatment, night.preparation.today - age - window)
    new = update_safety(night, challenger, inherited(old, evaluation, night.as_of), evaluation.challenger)
    old_hold = old.hold if old else None
    return decide(
        evaluation,
        age,
        rule,
        challenger_hold=new.hold,
        champion_hold=old_hold,
        share_of_rows=share_of_rows,
    )


def champion_age(night: Night, champion: Version) -> int:
    """In days, since it trained or was restored. One that is dated far in the future counts as old."""
    restored_on = champion.restored_on
    if restored_on and restored_on <= night.as_of:
        return (night.as_of - restored_on).days
    if restored_on and not night.is_backfill:  # the nights run behind the calendar
        night.registry.restart_age(champion, night.as_of)
        return 0
    return abs(night.as_of - champion.as_of).days
