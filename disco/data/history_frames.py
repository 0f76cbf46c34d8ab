"""A user's own frames, when one is the history of the other."""

import warnings

import numpy as np
import pandas as pd

from disco.data.frames import read_flags, read_times, refuse_rows
from disco.data.history import Timeline, Visits
from disco.data.labels import as_labels, as_numbers, require_columns
from disco.errors import DataError


def visits(log: pd.DataFrame, users: pd.DataFrame, timeline: Timeline) -> tuple[Visits, Visits]:
    """Who and when, in a log and in the rows to score. Rows with no time column come after the whole log."""
    user_id, time = timeline.user_id, timeline.time
    for frame in (log, users):
        names = [user_id, time] if time in frame else [user_id]
        require_columns(frame, names)
        for name in names:
            refuse_rows(frame, frame[name].isna().to_numpy(), f"{name!r} is missing")
    then = read_times(log, time)
    if time not in users:
        now = np.full(len(users), np.nextafter(then.max() + timeline.window, np.inf) if len(log) else np.inf)
    elif len(log) and len({pd.api.types.is_numeric_dtype(each[time]) for each in (log, users)}) > 1:
        raise DataError(f"{time!r} must hold dates in both the users and the history, or numbers in both.")
    else:
        now = read_times(users, time)
    ids = [log[user_id], users[user_id]]
    if ids[0].dtype != ids[1].dtype:  # 5, 5.0 and "5" are one user
        ids = [as_labels(each).to_pandas().astype(object) for each in ids]
    logged, asked = np.split(pd.factorize(pd.concat(ids))[0], [len(log)])
    if len(log) and len(users) and asked.min() > logged.max():
        warnings.warn(f"None of the users is in `history`, by {user_id!r}.", stacklevel=5)
    return Visits(logged, then), Visits(asked, now)


def chosen_by_rule(log: pd.DataFrame, timeline: Timeline) -> np.ndarray:
    by_rule = np.zeros(len(log), bool)
    if timeline.propensity and timeline.propensity in log:
        by_rule |= as_numbers(timeline.propensity, log[timeline.propensity]) == 1
    if timeline.random and timeline.random in log:
        by_rule |= ~read_flags(log, timeline.random)
    return by_rule
