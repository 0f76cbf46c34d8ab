"""Compares two sets of uplifts, row by row.

With a and b the two uplifts and t the truth, (b - t)^2 - (a - t)^2 = b^2 - a^2 + 2 (a - b) t. The truth
enters linearly, so the experiment measures the difference without bias.
"""

from collections.abc import Sequence

import numpy as np

from disco.evaluation.assessment import Sums
from disco.evaluation.tally import GROUPS, Rows, replicates
from disco.metrics.estimate import Estimate


def summarise_pair(new: Rows, new_arms: Sequence[str], old: Rows, old_arms: Sequence[str]) -> Sums:
    offers: Sums = {}
    for offer in (offer for offer in old_arms[1:] if offer in new_arms):
        ours, theirs = new.pair(new_arms.index(offer)), old.pair(old_arms.index(offer))
        squares = ours.importance * (theirs.uplift**2 - ours.uplift**2)
        offers[offer] = {
            "tally": ours.tally_offer(0, 1, amount=2 * (ours.uplift - theirs.uplift)),
            "squares": np.bincount(ours.group, squares, GROUPS),
            "rows": np.bincount(ours.group, ours.importance, GROUPS),
        }
    return {"offers": offers, "rows": np.bincount(new.group, minlength=GROUPS)}


def conclude_pair(sums: Sums, robust: bool) -> tuple[tuple[str, ...], Estimate]:
    """The offers that could be measured, and the fall in the mean squared error, averaged over them."""
    falls = {}
    for offer, own in sums["offers"].items():
        gains = own["tally"].measure(robust=robust)
        if gains.effect().known:
            squares, rows = (replicates(own[name], sums["rows"] > 0) for name in ("squares", "rows"))
            falls[offer] = gains.gain[:, 0] + squares / rows
    return tuple(falls), Estimate.from_replicates(np.mean([*falls.values()], axis=0)) if falls else Estimate()
