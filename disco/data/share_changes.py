"""Finds the times at which the arms' shares changed. `rows` counts the rows in each (bin of time, arm)."""

import numpy as np
from scipy.special import chdtri, xlogy

FALSE_ALARMS = 0.005  # the chance of finding a change where there is none


def change_points(rows: np.ndarray) -> np.ndarray:
    """The first bin of each stretch with shares of its own.

    Optimal partitioning: minimises the multinomial deviance plus a penalty for each cut.
    """
    bins, arms = rows.shape
    penalty = chdtri(arms - 1, FALSE_ALARMS / bins)
    before = np.pad(rows.cumsum(axis=0), ((1, 0), (0, 0)))
    best, last_cut = np.zeros(len(before)), np.zeros(len(before), int)
    for end in range(1, len(before)):
        within = before[end] - before[:end]
        size = within.sum(axis=1)
        cost = best[:end] + 2 * (xlogy(size, size) - xlogy(within, within).sum(axis=1)) + penalty
        last_cut[end], best[end] = cost.argmin(), cost.min()
    cuts = [last_cut[-1]]
    while cuts[-1]:
        cuts.append(last_cut[cuts[-1]])
    return np.array(cuts[::-1])


def steady(rows: np.ndarray, cuts: np.ndarray) -> bool:
    """Pearson's chi-squared test that the bins within each stretch have the same shares."""
    lengths, totals = np.diff(cuts, append=len(rows)), np.add.reduceat(rows, cuts)
    shares = totals / totals.sum(axis=1, keepdims=True)
    expected = shares.repeat(lengths, axis=0) * rows.sum(axis=1, keepdims=True)
    possible = expected > 0
    statistic = ((rows - expected)[possible] ** 2 / expected[possible]).sum()
    freedom = (lengths - 1) @ ((totals > 0).sum(axis=1) - 1)
    if not freedom:
        return True
    # A cell with a small expected count adds about 1 / expected to the statistic's variance.
    scale = 1 + (1 / expected[possible]).sum() / (2 * freedom)
    return bool(statistic / scale <= chdtri(freedom / scale, FALSE_ALARMS))
