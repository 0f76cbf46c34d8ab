"""Who must wait for an offer, and why a user got none."""

from enum import StrEnum

import numpy as np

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
    BUDGET = "budget"


def must_wait(config: Config, since_offer: np.ndarray, since_draw: np.ndarray) -> dict[NoOffer, np.ndarray]:
    """From the days since each user's last offer, and last row that will be learned from. NaN is never."""
    return {
        NoOffer.COOLDOWN: since_offer < config.cooldown_days,
        NoOffer.WINDOW_OPEN: since_draw < (config.exposures.outcome_window_days or 0),
    }
