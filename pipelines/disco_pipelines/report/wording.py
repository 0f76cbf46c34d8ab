"""The night's findings, in plain words."""

import math
from dataclasses import dataclass

import numpy as np

from disco.allocation.totals import Allocation
from disco.config import Exposures
from disco.evaluation.holds import Hold
from disco.evaluation.ledger import Pooled
from disco.evaluation.records import Assessment, Policy
from disco.metrics import Estimate

RATIONED_SHARE = 0.3  # fixed beforehand: the best point on a noisy curve would overstate the gain
LISTED_OFFERS = 5


def number(value: float, sign: str = "", beside: float = 0) -> str:
    """Three significant digits, or all the whole ones; fewer `beside` a larger figure, to match that."""
    if not math.isfinite(value):
        return "n/a"
    size = round(max(abs(value), abs(beside)), 9)  # floating-point error counts as zero
    decimals = max(0, 2 - math.floor(math.log10(size * 1.0005))) if size else 0
    value = round(value, decimals) + 0.0  # turns a negative zero into zero
    return f"{value:{sign if value else ''},.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"


def total(estimate: Estimate) -> str:
    """A sum over users, with its interval."""
    return f"{number(estimate.value, '+')} ({Units(binary=False).interval(estimate)})"


@dataclass(frozen=True)
class Units:
    """Rates are shown in percent, and their differences in points."""

    binary: bool

    @property
    def scale(self) -> float:
        return 100 if self.binary else 1

    def level(self, value: float) -> str:
        return number(value * self.scale) + ("%" if self.binary and math.isfinite(value) else "")

    def bare(self, value: float, beside: float = 0) -> str:
        return number(value * self.scale, "+", beside * self.scale)

    def gain(self, value: float) -> str:
        return self.bare(value) + ("\N{NO-BREAK SPACE}pts" if self.binary and math.isfinite(value) else "")

    def interval(self, estimate: Estimate) -> str:
        if not estimate.known:
            return "too few rows"
        return f"{self.bare(estimate.low, estimate.high)} to {self.bare(estimate.high, estimate.low)}"

    def claim(self, estimate: Estimate) -> str:
        return f"{self.gain(estimate.value)} per user (95% interval {self.interval(estimate)})"


@dataclass(frozen=True)
class Verdict:
    headline: str
    evidence: str


def targeted_spend(allocation: Allocation) -> float:
    """What the policy spends on each eligible user, were nobody held back or explored."""
    users = allocation.eligible * allocation.following
    return (allocation.spend - allocation.explored.spend) / users if users else 0


def targeting(found: Assessment | None, *, model_targeted: bool) -> str | None:
    """What the figures rest on, if rules chose offers in the model's logs or in tonight's."""
    found = found or Assessment(rows=0)
    sentences = []
    if model_targeted or found.assignment == "targeted":
        if not model_targeted:
            figures = "Measured figures"
        else:
            figures = "All figures" if found.assignment == "targeted" else "The model's scores"
        sentences.append(
            f"{figures} rest on the features explaining the targeting. Offers in the logs were not random, "
            "so anything else that decided who got one may pass for an effect. No interval allows for that."
        )
    if lacking := [offer for offer in found.offers if offer.comparable < 1]:
        shares = ", ".join(
            f"{percent(1 - offer.comparable)} for “{offer.label}”" for offer in lacking[:LISTED_OFFERS]
        )
        sentences.append(
            f"The logs hold no comparison for some held-out users ({shares}"
            f"{' and more' if lacking[LISTED_OFFERS:] else ''}). "
            "No measured figure covers them, even one for “everyone”."
        )
    if model_targeted:
        sentences.append("A user for whom the model has no comparison gets that offer only by exploration.")
    if found.assignment == "mixed":
        sentences.append(
            "Rules chose some of the offers in the logs, so measured figures come only from "
            f"the {found.rows:,} held-out exposures that were assigned at random."
        )
    return " ".join(sentences) or None


def wrong_direction(found: Assessment | None, exposures: Exposures) -> tuple[str, ...]:
    """A warning, if the config does not say which way is better and every offer lowers the outcome."""
    effects = [offer.effect.measured for offer in found.offers] if found else []
    if exposures.better or not effects or not all(effect.high < 0 for effect in effects):
        return ()
    return (
        f"Every offer measurably lowers {exposures.outcome!r}, and a higher one is taken to be better. "
        'If a lower one is, set better = "lower" under [exposures]. If not, set better = "higher".',
    )


def hold_ends(hold: Hold) -> str:
    if hold.measured_by == "ledger":
        return "later lists measure a gain, or a new model is measurably better"
    return "an evaluation measures a gain"


def withheld(hold: Hold, allocation: Allocation | None) -> Verdict:
    why = f"The model is on hold since {hold.since}, until {hold_ends(hold)}. {hold.reason}"
    if allocation is None:
        return Verdict("Do not act on tonight's scores.", why)
    return Verdict(
        "Tonight's offers are withheld.",
        f"{why} Only exploration is given, for {number(allocation.spend)} "
        f"of a budget of {number(allocation.total)}.",
    )


def verdict(policy: Policy | None, allocation: Allocation | None, units: Units, recent: Pooled) -> Verdict:
    if allocation:
        return _on_the_list(policy, allocation, units, recent)
    if policy is None:
        return Verdict(
            "Tonight's scores have no measurement behind them.", "The holdout could not test them."
        )
    unlimited, rationed = policy.advantage.y[-1], policy.advantage.at(RATIONED_SHARE)
    offer, helps = f"“{policy.best_offer}”", policy.best_offer_gain.value > 0
    same = f"giving everyone {offer}" if helps else "giving no offer"
    if unlimited.low > 0:
        headline = f"Target by the scores: that beats {same}."
    elif not policy.best_offer_helps:
        headline = "No offer has a measurable benefit yet."
    elif rationed.low > 0:
        headline = f"Give everyone {offer}, or target by the scores if you must ration."
    else:
        headline = f"Give everyone {offer}: targeting is not measurably better."
    return Verdict(
        headline,
        f"On held-out users, {offer} for everyone gained {units.claim(policy.best_offer_gain)}. "
        f"Giving each user their best-scored arm {against(unlimited, same, units)}. "
        f"With offers for only {RATIONED_SHARE:.0%} of users, targeting "
        f"{against(rationed, 'a random pick', units)}.",
    )


def _on_the_list(policy: Policy | None, allocation: Allocation, units: Units, recent: Pooled) -> Verdict:
    """The one total is the model's. Recent lists say how much of it to believe, or else the holdout."""
    offers = (
        f"{allocation.offers:,} of {allocation.users:,} users, "
        f"for {number(allocation.spend)} of a budget of {number(allocation.total)}"
    )
    if math.isclose(allocation.gain, allocation.explored.gain):
        reason = "The model chose no offer: none was eligible, affordable and expected to help."
        if others := [limit.key for limit in allocation.limits[1:] if limit.binds]:
            reason = f"The model chose no offer within {', '.join(others[:LISTED_OFFERS])}."
        elif allocation.short_of_return:
            reason = "The model chose no offer: none was expected to meet min_return."
        if allocation.waiting:
            reason += f" {allocation.waiting:,} users are waiting for an outcome window or a cooldown to end."
        if not allocation.offers:
            return Verdict("Give no offers tonight.", reason)
        return Verdict(f"Tonight's list only explores: {offers}.", "All of its offers were drawn at random.")

    spend = targeted_spend(allocation)
    held_out = _delivered(policy, spend) if policy else Estimate()
    if allocation.measured and allocation.gain > 0:  # unlike the curve, it knows the other limits
        held_out = allocation.measured.gain.times(1 / allocation.gain)
    # A few small lists may tell less than the holdout. They still come first if they contradict it.
    by_ledger = recent.delivered.known and not (
        recent.delivered.low <= 0
        and held_out.error < recent.delivered.error
        and held_out.value < recent.delivered.high
    )
    delivered = recent.delivered if by_ledger else held_out
    evidence = [f"The model expects the list to gain {number(allocation.gain, '+')} in all."]
    if delivered.known:
        source = f"The {recent.dates}" if by_ledger else "On held-out users, targeting at this spend"
        doubt = "" if delivered.low > 0 else ", which is not measurably better than giving nothing"
        value, low, high = (
            f"{share:z.0%}".replace("-", "\N{MINUS SIGN}")
            for share in (delivered.value, delivered.low, delivered.high)
        )
        evidence.append(
            f"{source} gained {value} of what was expected (95% interval {low} to {high}){doubt}."
        )
    else:
        evidence.append("Tonight's holdout could not measure what this spend gains.")
    if policy and held_out.known:
        lead = against(policy.advantage.at(spend), "spending the same at random", units)
        evidence.append(f"Per held-out user, targeting {lead}.")
    headline = (
        f"Give an offer to {offers}." if delivered.low > 0 else f"Tonight's list is unproven: {offers}."
    )
    return Verdict(headline, " ".join(evidence))


def _delivered(policy: Policy, spend: float) -> Estimate:
    """The measured gain at this spend, as a share of the predicted one."""
    predicted = predicted_gain(policy, spend)
    return policy.targeted.at(spend).times(1 / predicted) if predicted > 0 else Estimate()


def predicted_gain(policy: Policy, spend: float) -> float:
    return float(np.interp(spend, policy.targeted.x, policy.predicted)) if policy.predicted else math.nan


def against(lead: Estimate, rival: str, units: Units) -> str:
    if not lead.known:
        return f"could not be compared with {rival}"
    if lead.low > 0:
        return f"beat {rival}, by {units.gain(lead.value)} ({units.interval(lead)})"
    standing = "did worse than" if lead.high < 0 else "was not measurably better than"
    return f"{standing} {rival}: {units.gain(lead.value)} ({units.interval(lead)})"
