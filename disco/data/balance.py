"""Whether a feature predicts the arm, as one does that was measured after the offer or used to target it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from disco.data import columns
from disco.data.profile import Treatment
from disco.data.weights import Weights, positions

GROUPS = 10
MIN_IMBALANCE = 0.05
FALSE_ALARMS = 1e-4  # the chance of one in a night, over all features and arms (Bonferroni)


def imbalances(
    sample: pd.DataFrame, features: Sequence[str], treatment: Treatment, *, logged: bool
) -> dict[str, str]:
    """Once weighted, each arm must have the same mix of users as all the arms that ran beside it.

    Returns a message for each feature in which one has not. `logged` says that the rows have propensities.
    """
    order = pd.util.hash_pandas_object(sample[[columns.USER_HASH, columns.TIME]], index=False)
    users = sample.iloc[np.argsort(order.to_numpy(), kind="stable")].drop_duplicates(columns.USER_HASH)
    if treatment.doses and not logged:
        dose = users[columns.dose(0)]
        given = (dose > dose.mean()).map({True: "the higher doses", False: "the lower doses"})
    else:
        given = users[columns.ARM].map(repr, na_action="ignore")
    weights = Weights.of(treatment, users)
    weight = weights.inverse_propensity * weights.importance
    if logged and treatment.shares:
        weight /= np.array(treatment.shares)[positions(users[columns.ARM], treatment.arms)].clip(1e-12)
    usable = given.notna().to_numpy() & (weight > 0) & np.isfinite(weight)
    faults: dict[str, str] = {}
    for lineup in np.unique(weights.lineup[usable]):
        rows = usable & (weights.lineup == lineup)
        values = users.loc[rows, list(features)]
        faults |= _in_lineup(values, given[rows], weight[rows], weights.importance[rows])
    return faults


def _in_lineup(
    users: pd.DataFrame, given: pd.Series, weight: np.ndarray, importance: np.ndarray
) -> dict[str, str]:
    """A message for each column of `users` that predicts what they were `given`."""
    arm, labels = pd.factorize(given, sort=True)
    if len(labels) < 2:
        return {}
    sizes, totals = np.bincount(arm), np.bincount(arm, weight)
    # The most that one row can move its arm's shares. A heavy row may be absent from an arm by chance.
    step = np.maximum(1 / sizes, np.quantile(weight, 0.999) / totals)[:, None]
    log_term = np.log(2 * users.shape[1] * len(labels) * (GROUPS + 1) / FALSE_ALARMS)

    faults = {}
    for name in users.columns:
        group, member = _groups(users[name])
        table = np.bincount(arm * (GROUPS + 1) + group, weight, len(labels) * (GROUPS + 1))
        shares = table.reshape(len(labels), GROUPS + 1) @ member / totals[:, None]
        overall = (np.bincount(group, importance, GROUPS + 1) / importance.sum() @ member).clip(0, 1)
        # Bernstein's inequality, which unlike a z-test holds for rare groups and heavy weights.
        chance = np.sqrt(2 * log_term * overall * (1 - overall) * step) + 2 / 3 * log_term * step
        excess = np.abs(shares - overall) - np.maximum(chance, MIN_IMBALANCE)
        if excess.max() > 0:
            worst, part = np.unravel_index(excess.argmax(), excess.shape)
            faults[name] = (
                f"column {name!r} predicts the arm: values that make up {overall[part]:.0%} of "
                f"{len(users):,} users make up {shares[worst, part]:.0%} of {labels[worst]}."
            )
    return faults


def _groups(values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, GROUPS for a gap; and a matrix whose columns are the sets of groups to compare."""
    member = np.eye(GROUPS + 1)
    known = values.notna().to_numpy()
    group = np.full(len(values), GROUPS)
    if not known.any():
        return group, member
    if pd.api.types.is_numeric_dtype(values):
        numbers = values.to_numpy()[known]
        ordered = np.sort(numbers)
        group[known] = np.searchsorted(ordered[np.arange(1, GROUPS) * len(ordered) // GROUPS], numbers)
        member[:GROUPS, :GROUPS] = np.triu(np.ones((GROUPS, GROUPS)))  # all up to a decile
    else:
        codes, _ = pd.factorize(values[known], sort=True)
        place = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
        group[known] = np.minimum(place[codes], GROUPS - 1)
    return group, member
