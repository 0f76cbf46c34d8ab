"""Tonight's users, from a users table whose rows are dated."""

from collections.abc import Callable

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from disco.data import columns
from disco_jobs.joins import timeline
from disco_jobs.joins.dated_users import DatedTable
from disco_jobs.reading.input_tables import KEY

LAST_SEEN = "disco_last_seen"


def users_tonight(users: DatedTable, save: Callable[[DataFrame], DataFrame]) -> DataFrame:
    """The latest row of each user who still exists. Rows that tie all stay, for the gate to see."""
    time, since, files = F.col(columns.TIME), users.history.since, users.files
    current, last_time = users.since(since), files["last"].max()
    if np.isnan(last_time) or files["first"][files["last"] >= since].min() == last_time:
        return current
    # Only users without a row at the table's last time need a time of their own, which keeps the join small.
    last_seen = current.groupBy(KEY).agg(F.max(time).alias(LAST_SEEN))
    absent = save(last_seen.filter(F.col(LAST_SEEN) < last_time))
    current = current.join(absent.hint(timeline.join_method(absent.count())), KEY, "left")
    return current.filter(time.isNull() | (time == F.coalesce(LAST_SEEN, F.lit(last_time))))
