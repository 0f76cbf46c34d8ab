"""The Spark form of `disco.data.doses.nearest_offer`."""

import numpy as np
from pyspark.sql import Column
from pyspark.sql import functions as F

from disco.config import Config
from disco.data import columns
from disco.data.doses import NEAR, spans


def nearest_offer(config: Config) -> Column:
    """The closest arm's label, or null when none is near."""
    doses = config.doses
    scales = spans(np.array(list(doses.values())))
    candidates = []
    for arm, dose in doses.items():
        gaps = [F.abs(F.col(columns.dose(part)) - dose[part]) / scale for part, scale in enumerate(scales)]
        candidates.append(F.struct(F.greatest(F.lit(0.0), *gaps).alias("gap"), F.lit(arm).alias("arm")))
    nearest = F.array_min(F.array(*candidates))
    return F.when(nearest["gap"] < NEAR, nearest["arm"])
