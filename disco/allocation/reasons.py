"""Who must wait for an offer, and why a user got none."""

from enum import StrEnum

import numpy as np

from disco.allocation.limits import Candidates
from disco.allocation.plan import Plan
from disco.config import Config


class NoOffer(StrEnum):
    """The `reason` column of `assignments`. A user gets the first that applies."""

    INELIGIBLE = "not eligible"
    COOLDOWN = "cooldown"
    WINDOW_OPEN = "window open"
    EXPLORED = "drew the control"
    HELD_BACK = "held back"
    ON_HOLD = "on hold"
    NO_GAIN = "no gain expected"
    MIN_RETURN = "min_return"
    BUDGET = "budget"
    MAX_USERS = "max_users"
    GROUP_TOTAL = "group total"
    GUARDRAIL = "guardrail"


BLAMED = {
    "total": NoOffer.BUDGET,
    "max_users": NoOffer.MAX_USERS,
    "totals": NoOffer.GROUP_TOTAL,
    "guardrails": NoOffer.GUARDRAIL,
}


def passed_over(plan: Plan, users: Candidates) -> dict[NoOffer, np.ndarray]:
    """Why the policy chose no offer."""
    helps = (users.gains > 0) & users.comparable
    value = np.where(helps, users.net_gains(plan.limits.min_return), -np.inf)
    reasons = {NoOffer.NO_GAIN: ~helps.any(axis=1), NoOffer.MIN_RETURN: ~(value > 0).any(axis=1)}
    limits, kinds = plan.limits, np.array(plan.limits.kinds)
    charges = plan.exploration.expected(limits.usage(users), users.group)
    charges *= plan.prices[limits.places(users.group)][:, None]
    # A total that cannot pay for one offer bars it, and so needs no price.
    charges[..., 0][users.costs > limits.amounts[0]] = np.inf
    charges[..., -1][users.costs > limits.amounts[limits.shared + users.group, None]] = np.inf
    # The charges of each kind of limit are added in turn, until no offer is worth them.
    for kind, reason in BLAMED.items():
        value = value - charges[..., kinds[: limits.shared + 1] == kind].sum(axis=2)
        reasons[reason] = ~(value > 0).any(axis=1)
    # The rest were at the edge, where rounding to whole users decided.
    *_, last = ["total", *(kind for kind in BLAMED if plan.prices[kinds == kind].any())]
    reasons[BLAMED[last]] |= ~np.any([*reasons.values()], axis=0)
    return reasons


def must_wait(config: Config, since_offer: np.ndarray, since_draw: np.ndarray) -> dict[NoOffer, np.ndarray]:
    """From the days since each user's last offer, and last row that will be learned from. NaN is never."""
    return {
        NoOffer.COOLDOWN: since_offer < config.cooldown_days,
        NoOffer.WINDOW_OPEN: since_draw < (config.exposures.outcome_window_days or 0),
    }
