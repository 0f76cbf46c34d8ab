"""Whether a model's list is safe to send.

Evidence against a model puts it on hold. The hold ends on evidence for it, or when it would give no offer.
A measurement that is too small to tell changes nothing. Evidence comes from the holdout and from the ledger.
"""

from collections.abc import Sequence
from datetime import date
from typing import Literal, Self

from disco.allocation.exploration import HOLD_BACK, UNLISTED_SPEND
from disco.config.decisions import Budget
from disco.evaluation.ledger import Entry, Pooled
from disco.evaluation.records import Assessment, Curve, Evaluation
from disco.metrics.estimate import Estimate, Record

# The question is asked again every night, so at 95% chance alone would soon clear a useless model.
CLEARING_STANDARD_ERRORS = 3


class Hold(Record):
    """Why a model may give no offer beyond exploration."""

    since: date
    cause: Literal["harm", "failed checks"]
    reason: str
    measured_by: Literal["holdout", "ledger"] = "holdout"


class Safety(Record):
    """The verdict that is stored with a model."""

    as_of: date  # the night of the newest evidence
    hold: Hold | None = None
    faults_accepted: bool = False  # it was forced through with failed checks. Harm is never accepted.
    # The last measured gain against spend, and its prices, for a new total on a night without a holdout.
    gains: Curve | None = None
    cost: dict[str, float] | None = None

    def accepting_faults(self) -> Self:
        hold = self.hold if self.hold and self.hold.cause == "harm" else None
        return self.model_copy(update={"faults_accepted": True, "hold": hold})

    def in_place_of(self, replaced: Self) -> Self:
        """For a model that a rollback restores. Its own measurements may be older than the harm."""
        if not (replaced.hold and replaced.hold.cause == "harm"):
            return self
        hold = replaced.hold.model_copy(update={"reason": "It replaces a champion whose list did harm."})
        return self.model_copy(update={"as_of": replaced.as_of, "hold": hold})


def review(
    safety: Safety, as_of: date, *, gain: Estimate, faults: tuple[str, ...] = (), gives_offers: bool = True
) -> Safety:
    """The rule. `gain` is the measured gain per user of the model's list, and `faults` its failed checks."""
    hold = safety.hold
    since = hold.since if hold else as_of
    if hold and hold.measured_by == "ledger":
        # The holdout is mostly older than the lists that did harm, so only later lists can show a gain.
        hold = hold if gives_offers or as_of < safety.as_of else None
    elif gain.high < 0:
        reason = (
            f"Its list did harm: measured on {as_of}, it gained {gain.value:+.3g} per user "
            f"(95% interval {gain.low:+.3g} to {gain.high:+.3g})."
        )
        hold = Hold(since=since, cause="harm", reason=reason)
    elif faults and not safety.faults_accepted:
        hold = hold or Hold(since=since, cause="failed checks", reason=" ".join(faults))
    elif (_helps(gain) or not gives_offers) and as_of >= safety.as_of:
        hold = None
    return safety.model_copy(update={"as_of": max(as_of, safety.as_of), "hold": hold})


def review_holdout(
    safety: Safety, as_of: date, found: Assessment | None, budget: Budget | None, eligible: int
) -> Safety:
    """Applies the rule at tonight's spend. `found` is None if the model could not be measured tonight."""
    policy, faults = (found.policy, found.faults) if found else (None, ())
    if budget is None:  # no list, so none that does harm; scores that help still clear the model
        gain = policy.targeted.y[-1] if policy and policy.targeted.y[-1].low > 0 else Estimate()
        return review(safety, as_of, gain=gain, faults=faults) if found else safety

    scored = [offer.label for offer in found.offers] if found and found.offers else budget.cost
    cost = {
        offer: budget.cost[offer] for offer in scored if offer in budget.cost.keys() - {*budget.withdrawn}
    }
    spend = spend_per_user(budget, eligible)
    if policy and (gain := policy.targeted.at(spend)).known:
        # Evidence of harm outlasts a withdrawal: the offer may return on a night without a holdout.
        showed_harm = safety.gains and any(each.high < 0 for each in safety.gains.y)
        if not showed_harm or safety.cost == cost:
            safety = safety.model_copy(update={"gains": policy.targeted, "cost": cost})
        gives_offers = any(point.value != 0 for point in policy.targeted.y)
        return review(safety, as_of, gain=gain, faults=faults, gives_offers=gives_offers)
    # An earlier measurement can show that a new total does harm, but it cannot clear the model.
    same_prices = safety.cost is not None and safety.cost.items() <= cost.items()
    if safety.gains and same_prices and (gain := safety.gains.at(spend)).high < 0:
        safety = safety if safety.hold else review(safety, safety.as_of, gain=gain)
    return review(safety, as_of, gain=Estimate(), faults=faults) if faults else safety


def review_ledger(safety: Safety, as_of: date, ledger: Sequence[Entry]) -> Safety:
    """Recent lists that did harm put whichever model scores on hold. Lists sent since then can clear it."""
    hold = safety.hold
    # Random offers that the model expected to do harm say nothing against it.
    promising = Pooled.of(each for each in Pooled.of(ledger).recent.entries if each.expected_gain > 0)
    if harmful := _harmful(promising):
        gain = harmful.gain
        reason = (
            f"The {harmful.dates} did harm: measured against held-back users, the gain was "
            f"{gain.value:+,.1f} (95% interval {gain.low:+,.1f} to {gain.high:+,.1f})."
        )
        hold = Hold(since=hold.since if hold else as_of, cause="harm", reason=reason, measured_by="ledger")
    elif hold and hold.measured_by == "ledger" and as_of >= safety.as_of:
        later = [each for each in ledger if each.as_of >= hold.since]
        if any(_helps(Pooled.of(later[start:]).gain) for start in range(len(later))):
            hold = None
    return safety.model_copy(update={"hold": hold})


def _harmful(recent: Pooled) -> Pooled | None:
    """All of the recent lists, or on stronger evidence the last few, whose harm the others could hide."""
    if recent.gain.high < 0:
        return recent
    last = (Pooled.of(recent.entries[start:]) for start in range(1, len(recent.entries)))
    return next((each for each in last if each.gain.high < 0 and _beyond_chance(each.gain)), None)


def _helps(gain: Estimate) -> bool:
    return gain.low > 0 and _beyond_chance(gain)


def _beyond_chance(gain: Estimate) -> bool:
    return abs(gain.value) > CLEARING_STANDARD_ERRORS * gain.error


def inherited(champion: Safety | None, evaluation: Evaluation, as_of: date) -> Safety:
    """What a challenger starts from. Otherwise, retraining on the same rows would end any hold."""
    hold, comparison = champion.hold if champion else None, evaluation.comparison
    if not hold or hold.cause != "harm" or evaluation.incomparable:
        return Safety(as_of=as_of)
    if comparison and comparison.improvement.low > 0:
        return Safety(as_of=as_of)
    reason = "It is not measurably better than an earlier champion whose list did harm."
    return Safety(as_of=as_of, hold=hold.model_copy(update={"reason": reason}))


def spend_per_user(budget: Budget, eligible: int) -> float:
    """What the policy would spend on each eligible user, if nobody were held back or waiting."""
    each = budget.total / max(eligible, 1)
    return each * (1 - UNLISTED_SPEND * budget.explore) / (1 - HOLD_BACK) if budget.explore else each
