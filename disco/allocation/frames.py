"""`disco.allocate`: the night's allocation, on frames in memory."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import ValidationError

from disco.allocation.exploration import Exploration
from disco.allocation.limits import Candidates, Limits, hash_ids
from disco.allocation.plan import solve
from disco.config.decisions import Budget, group_key
from disco.data.frame_kinds import as_pandas, by_position, series_like
from disco.data.labels import as_labels, as_numbers, label_of
from disco.errors import ConfigError, DataError

FEW_USERS = 20  # among so few, whole uplifts may all differ by chance

ByOffer = Any  # a number, a number for each offer, or a frame with a column for each


def allocate(
    uplift: Any,
    cost: ByOffer,
    total: float,
    *,
    better: Literal["higher", "lower"] = "higher",
    min_return: float | None = None,
    max_users: Mapping[Any, int] | None = None,
    by: Any = None,
    totals: Mapping[Any, float] | None = None,
    guardrails: Mapping[str, tuple[ByOffer, float]] | None = None,
) -> Any:
    """Each user's offer, or a gap for none, for the most gain within all of the limits.

    `cost` is a price for each offer, or a frame like `uplift`. A guardrail is a pair: what each offer adds,
    in either form, and the most that the list may add. Frames are matched by index, which also breaks ties.
    """
    like, uplift = uplift, as_pandas(uplift, "uplift")
    if not uplift.columns.is_unique or uplift.columns.empty:
        raise DataError("`uplift` must be a frame with a column for each offer, as `model.uplift` returns.")
    for name, column in uplift.select_dtypes("integer").items():
        if len(column) > FEW_USERS and column.is_unique:
            raise DataError(
                f"`uplift` has a column {name!r} of ids. It must hold only a column for each offer."
            )
    if better not in ("higher", "lower"):
        raise ConfigError(f"`better` must be 'higher' or 'lower', not {better!r}.")
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in (guardrails or {}).values()):
        raise ConfigError("Give each of `guardrails` as a pair: what each offer adds, and the limit.")
    offers, added = [*map(label_of, uplift.columns)], dict(sorted((guardrails or {}).items()))
    caps, of_groups = ({label_of(key): n for key, n in (each or {}).items()} for each in (max_users, totals))
    try:
        budget = Budget(
            total=total,
            min_return=min_return,
            max_users=caps,
            by=None if by is None else "by",
            totals=of_groups,
            guardrails={name: most for name, (_, most) in added.items()},
        )
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "limits"
        raise ConfigError(f"`{where}`: {fault['msg'].removeprefix('Value error, ')}.") from None
    if strays := caps.keys() - offers:
        raise ConfigError(f"`max_users` names {sorted(strays)}, but the offers are {offers}.")
    labels = pd.Series(None, uplift.index, object) if by is None else _aligned("by", by, uplift)
    present = {group_key(label) for label in as_labels(labels).dictionary.to_pylist()}
    if absent := [name for name in of_groups if group_key(name) not in present]:
        raise ConfigError(f"`totals` names {absent}, which `by` holds for no user.")

    limits, costs = Limits.of(budget, ("", *offers)), _by_arm("cost", cost, uplift)
    if (costs < 0).any():
        raise DataError("`cost` cannot be negative.")
    effects = [_by_arm(name, amounts, uplift) for name, (amounts, _) in added.items()]
    users = Candidates(
        user_hash=hash_ids(uplift.index.to_numpy() if uplift.index.is_unique else np.arange(len(uplift))),
        free=np.ones(len(uplift), bool),
        group=limits.groups_of(labels),
        gains=_by_arm("uplift", uplift, uplift) * (-1 if better == "lower" else 1),
        costs=costs,
        guardrails=np.stack(effects, axis=2) if effects else np.empty((*costs.shape, 0)),
        comparable=np.ones(costs.shape, bool),
    )
    plan = solve(limits, Exploration.none(len(offers) + 1), lambda work: work(users))
    chosen = np.array([None, *uplift.columns], object)[plan.choose(users)]
    return series_like(like, pd.Series(chosen, uplift.index, name="offer"))


def _by_arm(name: str, given: ByOffer, uplift: pd.DataFrame) -> np.ndarray:
    """(users, arms), with zeros for the control."""
    given = by_position(given, name, uplift.index)
    if not isinstance(given, pd.DataFrame | pd.Series | Mapping):
        given = dict.fromkeys(uplift.columns, given)
    elif isinstance(given, pd.DataFrame):
        given = _aligned(name, given, uplift)
    found = {label_of(offer): values for offer, values in given.items()}
    if lacking := [offer for offer in uplift.columns if label_of(offer) not in found]:
        raise DataError(f"`{name}` has nothing for the offers {lacking}.")
    values = np.zeros((len(uplift), 1 + len(uplift.columns)))
    for arm, offer in enumerate(uplift.columns, start=1):
        values[:, arm] = as_numbers(f"{name}: {offer}", pd.Series(found[label_of(offer)]))
    if broken := np.count_nonzero(~np.isfinite(values).all(axis=1)):
        raise DataError(f"`{name}` is missing or infinite for {broken:,} users.")
    return values


def _aligned(name: str, given: Any, uplift: pd.DataFrame) -> Any:
    given = by_position(given, name, uplift.index)
    if not isinstance(given, pd.DataFrame | pd.Series):
        raise DataError(f"`{name}` must be a Series with a value for each user, not {type(given).__name__}.")
    if given.index.equals(uplift.index):
        return given
    if not (given.index.is_unique and uplift.index.isin(given.index).all()):
        raise DataError(f"`{name}` must have one row for each user in the index of `uplift`.")
    return given.reindex(uplift.index)
