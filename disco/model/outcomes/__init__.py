"""The outcome families. To add one, subclass `Family` in a file of its own and list it in `AnyFamily`."""

from typing import get_args

from disco.data.profile import Outcome
from disco.model.outcomes.binary import Binary
from disco.model.outcomes.continuous import Continuous
from disco.model.outcomes.count import Count
from disco.model.outcomes.revenue import Revenue

AnyFamily = Binary | Count | Revenue | Continuous  # the first that suits the outcome is chosen


def choose_family(outcome: Outcome) -> AnyFamily:
    chosen: AnyFamily = next(filter(None, (family.of(outcome) for family in get_args(AnyFamily))))
    return chosen
