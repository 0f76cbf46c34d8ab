"""Which offer a logged dose stands for, so that offers can be measured like named arms."""

import numpy as np

NEAR = 0.1  # of the span of the offers, in every part of the dose


def spans(offers: np.ndarray) -> list[float]:
    """For each part of the doses (arms, parts). Where all offers agree on a part, its size stands in."""
    return [float(np.ptp(part) or abs(part[0]) or 1) for part in offers.T]


def nearest_offer(doses: np.ndarray, offers: np.ndarray) -> np.ndarray:
    """For each row of `doses`, the position of the closest arm, or -1 when none is near."""
    gaps = np.stack([(np.abs(doses - offer) / spans(offers)).max(axis=1) for offer in offers])
    nearest: np.ndarray = np.where(gaps.min(axis=0) < NEAR, gaps.argmin(axis=0), -1)
    return nearest
