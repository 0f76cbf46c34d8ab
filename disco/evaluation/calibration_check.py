"""The test that keeps a badly calibrated model from going live.

A model fails only when its error is both large and certain. Size alone would refuse sound models on small
holdouts, and certainty alone would refuse every model on huge ones.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.special import chndtr

from disco.data.profile import Outcome
from disco.evaluation.records import Cell, Offer

LEVEL_TOLERANCE = 0.25  # of the outcome's scale
UPLIFT_TOLERANCE = 0.5  # of the uplift's size, predicted or measured: a factor of two either way
NEGLIGIBLE_UPLIFT = 0.03  # of the outcome's scale
CERTAINTY = 1e-4  # the chance that a model just within the tolerances fails


def calibration_faults(
    levels: Mapping[str, Cell], offers: Sequence[Offer], outcome: Outcome
) -> Iterator[str]:
    # A rare outcome's spread dwarfs its mean, and it is the mean that an error is large or small against.
    spread = outcome.values.deviation
    scale = min(spread, outcome.values.mean) if outcome.lowest >= 0 else spread
    chance = CERTAINTY / (len(levels) + len(offers))
    for arm, level in levels.items():
        if _exceeds([level], LEVEL_TOLERANCE * scale, chance):
            yield (
                f"It is badly calibrated: it predicts a mean outcome of {level.predicted:.3g} for {arm!r}, "
                f"where the holdout measures {level.measured.value:.3g}."
            )
    for offer in offers:
        cells = [cell for cell in offer.deciles if math.isfinite(cell.measured.value)]
        if not cells:
            continue
        shares = [cell.share for cell in cells]
        predicted, measured = np.array([(cell.predicted, cell.measured.value) for cell in cells]).T
        size, error = (
            np.sqrt(np.average(np.square(values), weights=shares, axis=-1)).max()
            for values in ([predicted, measured], predicted - measured)
        )
        if _exceeds(cells, max(UPLIFT_TOLERANCE * size, NEGLIGIBLE_UPLIFT * scale), chance):
            yield (
                f"It is badly calibrated: across deciles, its uplift for {offer.label!r} "
                f"is off by {error:.3g}, on uplifts of about {size:.3g}."
            )


def _exceeds(cells: Sequence[Cell], tolerance: float, chance: float) -> bool:
    """Whether the cells' root mean square error exceeds the tolerance, by a non-central chi-squared test."""
    gaps = np.array([cell.predicted - cell.measured.value for cell in cells])
    # A holdout that happens to miss the rare large outcomes understates its own noise.
    errors = np.array([np.fmax(cell.measured.error, cell.noise) for cell in cells])
    if not (np.isfinite(gaps).all() and (errors > 0).all()):
        return False
    found, allowed = ((gaps / errors) ** 2).sum(), ((tolerance / errors) ** 2).sum()
    return bool(found > allowed and chndtr(found, len(cells), allowed) > 1 - chance)
