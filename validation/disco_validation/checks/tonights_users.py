"""Whether the users table is complete and recent."""

from collections.abc import Iterator
from functools import partial

from disco.config import Config
from disco.data.gate_result import Check, verdict
from disco.data.preparation import Preparation

MAX_LOST_SHARE = 0.25
MIN_LOST_USERS = 20  # a handful may leave a tiny table by chance
# One load may fail, and a long weekend may follow.
MAX_GAPS, SPARE_DAYS = 2, 3


def check_users(config: Config, preparation: Preparation, last_population: int | None) -> Iterator[Check]:
    check = partial(verdict, table="users" if config.users else "population", stops="scoring")
    users, dated = preparation.population_rows, preparation.dated_users
    fault = "there is no user to score on or before the as-of date."
    yield check("rows", "There are users to score.", None if users else fault)
    if not users:
        return

    before, when = max(
        (last_population or 0, "on the last published night"),
        (dated.earlier_users if dated else 0, "in a snapshot just before the newest"),
    )
    if before:
        shrunk = before - users > max(MAX_LOST_SHARE * before, MIN_LOST_USERS)
        fault = f"there are {users:,} users, against {before:,} {when}. The table may be only partly written."
        yield check("shrunk", "The users are about as many as before, or more.", fault if shrunk else None)
    if dated is None:
        return

    holds = "The rows are a change log." if dated.layout == "changes" else "The rows are full snapshots."
    fault = (
        "some users are missing from the newest rows, and the data does not show whether they have gone. "
        "Under [users], add `change_log = true` if a user gets a row only when something changes, or "
        "`change_log = false` if each snapshot lists every user."
    )
    yield check("layout", holds, fault if dated.layout == "unclear" else None)
    if dated.age_days is not None and (gap := dated.usual_gap_days):
        stale = dated.age_days > MAX_GAPS * gap + SPARE_DAYS
        fault = (
            f"the newest {'snapshot' if dated.layout == 'snapshots' else 'row'} is {dated.age_days:.0f} days "
            f"old, but one used to come every {'day' if round(gap) == 1 else f'{gap:.0f} days'}."
        )
        yield check("stale", "The newest rows are as recent as usual.", fault if stale else None)
