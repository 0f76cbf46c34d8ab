"""USER_HASH without Spark: its `xxhash64` of the id as text.

The hash decides a user's jackknife group, so with it a frame gets a night's own intervals.
"""

import numpy as np
import pandas as pd
from xxhash import xxh64_intdigest

from disco.data.labels import as_labels

SPARK_SEED = 42


def user_hashes(ids: pd.Series) -> np.ndarray:
    labels = as_labels(ids)
    hashes = [xxh64_intdigest(label.encode(), SPARK_SEED) for label in labels.dictionary.to_pylist()]
    return np.asarray(np.array(hashes, np.uint64).view(np.int64)[labels.indices.to_numpy()])
