"""Whether tonight's model replaces the champion."""

from disco.config.decisions import Promotion
from disco.evaluation.holds import Hold
from disco.evaluation.records import Decision, Evaluation
from disco.metrics.estimate import Estimate

MIN_SHARE_OF_ROWS = 0.5


def decide(
    evaluation: Evaluation,
    champion_age_days: float | None,
    rule: Promotion,
    *,
    challenger_hold: Hold | None = None,
    champion_hold: Hold | None = None,
    share_of_rows: float = 1,
) -> Decision:
    """`champion_age_days` is None when there is no champion. The holds take `evaluation` into account.

    `share_of_rows` is the number of the challenger's training rows over that of the champion's.
    """
    if faults := evaluation.challenger.faults:
        return Decision(promote=False, reasons=("The new model failed its checks.", *faults))
    checked = any(offer.effect.measured.known for offer in evaluation.challenger.offers)
    sound = (
        "The new model passed its checks." if checked else "The holdout is too small to check the new model."
    )
    if evaluation.incomparable:
        reason = f"The champion cannot be measured tonight: {evaluation.incomparable}."
        return Decision(promote=True, reasons=(reason, sound))
    if champion_age_days is None or evaluation.champion is None:
        return Decision(promote=True, reasons=("There was no champion yet.", sound))

    comparison = evaluation.comparison
    improvement = comparison.improvement if comparison else Estimate()
    verdict = _verdict(improvement)
    if challenger_hold and not champion_hold:
        return Decision(promote=False, reasons=("The new model is on hold.", challenger_hold.reason, verdict))
    if champion_hold and not challenger_hold:
        held = "The champion is on hold, and the new model is not."
        return Decision(promote=True, reasons=(held, champion_hold.reason, verdict))
    if improvement.low > 0 or improvement.high < 0:
        return Decision(promote=improvement.low > 0, reasons=(verdict,))
    if faults := evaluation.champion.faults:
        return Decision(promote=True, reasons=("The champion now fails its checks.", *faults, verdict))
    if share_of_rows < MIN_SHARE_OF_ROWS and not improvement.value > 0:
        # The rows that are too few to train on are also too few to show that the result is worse.
        fewer = f"It trained on {share_of_rows:.0%} as many rows as the champion."
        return Decision(promote=False, reasons=(verdict, fewer))
    known = {offer.label for offer in evaluation.champion.offers}
    if new := [offer.label for offer in evaluation.challenger.offers if offer.label not in known]:
        reason = f"The offers have changed since the champion trained: it cannot score {new}."
        return Decision(promote=True, reasons=(reason, verdict))
    stale = champion_age_days > rule.max_age_days
    age = (
        f"The champion is {champion_age_days:.4g} days old, "
        f"{'past' if stale else 'within'} the limit of {rule.max_age_days:g}."
    )
    return Decision(promote=stale, reasons=(verdict, age))


def _verdict(improvement: Estimate) -> str:
    if not improvement.known:
        return "The holdout is too small to compare the new model with the champion."
    if improvement.low > 0:
        standing = "measurably better than"
    elif improvement.high < 0:
        standing = "measurably worse than"
    else:
        standing = "neither measurably better nor worse than"
    return (
        f"The new model is {standing} the champion: it changes the squared error of the uplift by "
        f"{-improvement.value:+.2g} (95% interval {-improvement.high:+.2g} to {-improvement.low:+.2g})."
    )
