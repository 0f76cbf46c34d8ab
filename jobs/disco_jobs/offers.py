"""Which offer a logged dose stands for, so that offers can be measured like named arms."""

import numpy as np
from pyspark.sql import Column
from pyspark.sql import functions as F

from disco import columns
from disco.config import Config

NEAR = 0.1  # of the span of the offers, in every part of the dose


def nearest_offer(config: Config) -> Column:
    """The closest arm's label, or null when none is near."""
    doses = config.doses
    table = np.array(list(doses.values()))
    # Where all offers agree on a part, it has no span, and its size sets the scale.
    scales = [float(np.ptp(part) or abs(part[0]) or 1) for part in table.T]
    candidates = []
    for arm, dose in doses.items():
        gaps = [F.abs(F.col(columns.dose(part)) - dose[part]) / scale for part, scale in enumerate(scales)]
        candidates.append(F.struct(F.greatest(F.lit(0.0), *gaps).alias("gap"), F.lit(arm).alias("arm")))
    nearest = F.array_min(F.array(*candidates))
    return F.when(nearest["gap"] < NEAR, nearest["arm"])
