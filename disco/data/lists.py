"""The lists that earlier nights published, and the two tables that `prepare` makes from them.

`population` gains the whole days since each user's last offer, and since their last row that will be learned
from. Both count only earlier dates, in the log or on a list, and are null if there is none.

sent    each row of a list that is an offer or was randomised, with its outcome once the log has it:
        LIST, ARM, OFFER, PROPENSITY, BASELINE, EXPECTED_GAIN, EXPECTED_COST, OUTCOME, COST
"""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

SINCE_OFFER = "disco_days_since_offer"
SINCE_DRAW = "disco_days_since_draw"
PUBLISHED_AS = {SINCE_OFFER: "days_since_offer", SINCE_DRAW: "days_since_draw"}  # in `scores`

LIST = "disco_list"  # the name of a PublishedList
OFFER = "disco_offer"  # false for the control
BASELINE = "disco_baseline"  # the outcome that the model expected without an offer, if it was published
EXPECTED_GAIN = "disco_expected_gain"
EXPECTED_COST = "disco_expected_cost"
COST = "disco_cost"  # as logged; null without `exposures.cost`


@dataclass(frozen=True)
class PublishedList:
    name: str  # a date that was published several times has several lists
    as_of: date
    control: str
    assignments: Path
