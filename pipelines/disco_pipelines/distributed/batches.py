"""Streams Parquet through a function on Ray Data, into another table or into a small summary."""

import operator
import pickle
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
import ray.data
from ray.data.block import BlockMetadata

from disco.data.columns import PREFIX
from disco.errors import DiscoError

BatchFunction = Callable[[pa.Table], pa.Table]
Summary = TypeVar("Summary")

BATCH_ROWS = 2**17


class ParquetFiles(ray.data.Datasource):
    """A task for each file. `ray.data.read_parquet` starts actors to plan each job, which takes seconds."""

    def __init__(self, files: Sequence[Path], columns: Sequence[str] | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.files, self.columns = files, columns

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ray.data.ReadTask(partial(read_file, file, self.columns), unknown) for file in self.files]


def parquet_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.parquet"))


def read_file(file: Path, columns: Sequence[str] | None) -> Iterator[pa.Table]:
    with pq.ParquetFile(file) as parquet:
        for batch in parquet.iter_batches(BATCH_ROWS, columns=columns, use_threads=False):
            yield pa.Table.from_batches([batch])


def read(folder: Path, columns: Sequence[str] | None = None, cpus: float = 1) -> ray.data.Dataset:
    """The folder's rows, lazily. Each task that reads them reserves `cpus`."""
    files = parquet_files(folder)
    rows: ray.data.Dataset = ray.data.read_datasource(
        ParquetFiles(files, columns), override_num_blocks=len(files), num_cpus=cpus
    )
    return rows


def columns_with(folder: Path, features: Collection[str]) -> list[str]:
    """A prepared table's own columns, and these of its features."""
    names = pq.read_schema(parquet_files(folder)[0]).names
    return [name for name in names if name in features or name.startswith(PREFIX)]


def count_rows(folder: Path) -> int:
    return sum(pq.read_metadata(file).num_rows for file in parquet_files(folder))


def map_parquet(
    source: Path, columns: Sequence[str] | None, function: BatchFunction, target: Path, gpus: int = 0
) -> int:
    """Writes `function` of each batch of `source` to the new folder `target`, and returns the row count.

    It runs as tasks on every CPU, or as an actor on each of `gpus`.
    """

    class OnGpu:
        def __call__(self, batch: pa.Table) -> pa.Table:
            return function(batch)

    batches = read(source, columns)
    if gpus:
        pool = ray.data.ActorPoolStrategy(size=gpus)
        mapped = batches.map_batches(
            OnGpu, batch_format="pyarrow", batch_size=2**20, num_gpus=1, compute=pool
        )
    else:
        mapped = batches.map_batches(function, batch_format="pyarrow", batch_size=None)
    mapped.write_parquet(str(target), use_dictionary=False)  # slow, and scores rarely repeat

    expected, written = count_rows(source), count_rows(target)
    if written != expected:
        raise DiscoError(f"{target} holds {written:,} rows for the {expected:,} of {source}.")
    return written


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
