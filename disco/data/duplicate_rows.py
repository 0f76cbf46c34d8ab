"""Rows without ids that are one row loaded more than once. They must stay on one side of every split.

Identical rows are not always twins: with few features, many customers look alike. But customers who share
their features differ in arm and outcome by chance, while a repeated load multiplies every count alike. So
among rows with the same features, identical rows are twins in sets of n, if n is the smallest count of
identical rows and divides all the others.
"""

import numpy as np
import pandas as pd


def twin_sets(features: pd.DataFrame, exposure: pd.DataFrame) -> np.ndarray:
    """For each row, the position of the first of its twins, or its own."""
    most_varied = features[features.head(1000).nunique().nlargest(3).index]
    for compared in (most_varied, features):  # a few columns tell most tables' rows apart
        alike = pd.util.hash_pandas_object(compared, index=False).reset_index(drop=True)
        if np.diff(np.sort(alike)).all():
            return np.arange(len(alike))
    content = pd.util.hash_pandas_object(exposure.assign(features=alike), index=False)
    copies = content.groupby(content).transform("size")
    fewest = copies.groupby(alike).transform("min")
    size = fewest.where((copies % fewest).groupby(alike).transform("max") == 0, 1)
    position = alike.index.to_series()
    return (
        position.groupby([content, content.groupby(content).cumcount() // size]).transform("min").to_numpy()
    )
