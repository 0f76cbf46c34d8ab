"""Reduces a table to a small summary, in one execution of Ray Data."""

import operator
import pickle
from collections.abc import Callable, Iterable
from functools import reduce
from typing import TypeVar

import pyarrow as pa
import ray.data

Summary = TypeVar("Summary")


def fold(
    batches: ray.data.Dataset,
    summarise: Callable[[pa.Table], Summary],
    merge: Callable[[Summary, Summary], Summary] = operator.add,
) -> Summary:
    """Tasks summarise the batches, and the driver merges the summaries as they arrive, in any order."""

    def pack(batch: pa.Table) -> pa.Table:
        return pa.table({"summary": pa.array([pickle.dumps(summarise(batch))], pa.large_binary())})

    packed = batches.map_batches(pack, batch_format="pyarrow", batch_size=None)
    tables: Iterable[pa.Table] = packed.iter_batches(batch_size=None, batch_format="pyarrow")
    summaries: Iterable[Summary] = (pickle.loads(row.as_py()) for table in tables for row in table["summary"])
    return reduce(merge, summaries)
