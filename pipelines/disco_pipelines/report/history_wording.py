"""What users' histories were worth, in plain words."""

from disco.allocation.totals import Allocation
from disco.evaluation.records import HistoryWorth
from disco_pipelines.report.wording import RATIONED_SHARE, Units, Verdict, against, targeted_spend

UNUSED = {
    "none": Verdict(
        "There are no histories to target by.",
        "That takes users with several dated exposures. Personal scores are those from the features.",
    ),
    "no pattern": Verdict(
        "Users' histories showed no pattern.", "Personal scores are those from the features."
    ),
}


def verdict(finding: str, worth: HistoryWorth | None, allocation: Allocation | None, units: Units) -> Verdict:
    if finding in UNUSED:
        return UNUSED[finding]
    spender = "personal scores" if allocation and allocation.personal else "scores from the features"
    spent = f" The budget follows the {spender}." if allocation else ""
    spend = targeted_spend(allocation) if allocation else RATIONED_SHARE
    if not (worth and worth.advantage and (lead := worth.advantage.at(spend)).known):
        return Verdict("What history is worth could not be measured tonight.", spent.strip())
    where = "At tonight's spend" if allocation else f"With offers for {RATIONED_SHARE:.0%} of users"
    if not worth.used:
        headline = "Personal scores were measurably less accurate."
    elif lead.low > 0:
        headline = f"History adds {units.gain(lead.value)} per user."
    else:
        headline = "History is not measurably worth more than the features."
    result = against(lead, "the features alone", units)
    return Verdict(headline, f"{where}, targeting held-out users by their own pasts {result}.{spent}")
