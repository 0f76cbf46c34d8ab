"""Probabilities of causation for a binary outcome (Eq. 14-20 and 25)."""

import numpy as np
import pandas as pd

Probability = np.ndarray | float
Bounds = tuple[Probability, Probability]  # low and high


def tian_pearl(
    y_if_treated: Probability,
    y_if_not: Probability,
    joint: tuple[Probability, Probability, Probability, Probability],
) -> dict[str, Bounds]:
    """Eq. 17-20, and their mirror image for sufficiency.

    `joint` holds the observed P(x, y), P(x, y'), P(x', y) and P(x', y'), where x is the offer.
    """
    offer_yes, offer_no, control_yes, control_no = joint
    y, uplift = offer_yes + control_yes, y_if_treated - y_if_not
    lows = np.broadcast_arrays(0.0, uplift, y - y_if_not, y_if_treated - y)
    highs = np.broadcast_arrays(
        y_if_treated, 1 - y_if_not, offer_yes + control_no, uplift + offer_no + control_yes
    )
    return {
        "necessity": (
            np.maximum(0, (y - y_if_not) / offer_yes),
            np.minimum(1, (1 - y_if_not - control_no) / offer_yes),
        ),
        "sufficiency": (
            np.maximum(0, (y_if_treated - y) / control_no),
            np.minimum(1, (y_if_treated - offer_yes) / control_no),
        ),
        "necessity_and_sufficiency": (np.max(lows, axis=0), np.min(highs, axis=0)),
    }


def table(
    y_if_treated: np.ndarray,
    y_if_not: np.ndarray,
    necessity: np.ndarray,
    sufficiency: np.ndarray,
    consistency: np.ndarray,
) -> pd.DataFrame:
    """Each probability, kept within the bounds of a randomised experiment and shown beside them."""
    # Under randomisation the bounds are the same for any share of offers, so half will do.
    joint = (y_if_treated / 2, (1 - y_if_treated) / 2, y_if_not / 2, (1 - y_if_not) / 2)
    estimates = {
        "necessity": necessity,
        "sufficiency": sufficiency,
        "necessity_and_sufficiency": y_if_treated * necessity,
    }
    answers: dict[str, Probability] = {}
    for name, (low, high) in tian_pearl(y_if_treated, y_if_not, joint).items():
        answers |= {name: np.clip(estimates[name], low, high), f"{name}_low": low, f"{name}_high": high}
    return pd.DataFrame(answers | {"consistency": consistency})


def pool(users: pd.DataFrame, y_if_treated: np.ndarray, y_if_not: np.ndarray) -> pd.Series:
    """Eq. 26: each user counts by the chance that they meet the probability's condition."""
    conditions = {"necessity": y_if_treated, "sufficiency": 1 - y_if_not, "consistency": y_if_treated}
    pooled = {
        name: np.average(users[name], weights=weights, keepdims=True) for name, weights in conditions.items()
    }
    everyone = table(y_if_treated.mean(keepdims=True), y_if_not.mean(keepdims=True), **pooled)
    return everyone.iloc[0].rename(None)
