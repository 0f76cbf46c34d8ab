"""Streams Parquet through a function on Ray Data, into another table or into a small summary."""

import operator
import pickle
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import ray.data
from ray.data.block import BlockMetadata

from disco.data.columns import PREFIX, UNREADABLE
from disco.errors import DiscoError

BatchFunction = Callable[[pa.Table], pa.Table]
FileFunction = Callable[[Path], Iterable[pa.Table]]

BATCH_ROWS = 2**17
FEW_ROWS = 500_000  # the driver is through them before Ray's workers have imported torch
PARQUET: dict[str, Any] = {"use_dictionary": False}  # a dictionary is slow, and scores rarely repeat


class Batches(ray.data.Datasource):
    """A task for each file. `ray.data.read_parquet` starts actors to plan each job, which takes seconds."""

    def __init__(self, files: Sequence[Path], read: FileFunction) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.files, self.read = files, read

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ray.data.ReadTask(partial(self.read, file), unknown) for file in self.files]

    def on_ray(self) -> ray.data.Dataset:
        rows: ray.data.Dataset = ray.data.read_datasource(
            self, override_num_blocks=len(self.files), num_cpus=1
        )
        return rows

    def are_few(self) -> bool:
        """Whether the files' table is small, and Ray has no other machine to offer."""
        files = (file for folder in {file.parent for file in self.files} for file in parquet_files(folder))
        totals = accumulate(pq.read_metadata(file).num_rows for file in files)
        return len(ray.nodes()) == 1 and all(total < FEW_ROWS for total in totals)

    def __iter__(self) -> Iterator[pa.Table]:
        return chain.from_iterable(map(self.read, self.files))


def parquet_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.parquet"))


def read_file(file: Path, columns: Sequence[str] | None) -> Iterator[pa.Table]:
    with pq.ParquetFile(file) as parquet:
        for batch in parquet.iter_batches(BATCH_ROWS, columns=columns, use_threads=False):
            yield pa.Table.from_batches([batch])


def read(folder: Path, columns: Sequence[str] | None = None) -> Batches:
    """The folder's rows, lazily."""
    return Batches(parquet_files(folder), partial(read_file, columns=columns))


def names(files: Sequence[Path]) -> Batches:
    """A batch for each file, with its path in the column `file`."""
    return Batches(files, lambda file: [pa.table({"file": [str(file)]})])


def columns_with(folder: Path, features: Collection[str]) -> list[str]:
    """A prepared table's own columns, and these of its features."""
    names = pq.read_schema(parquet_files(folder)[0]).names
    return [name for name in names if name in features or (name.startswith(PREFIX) and name != UNREADABLE)]


def count_rows(folder: Path) -> int:
    return sum(pq.read_metadata(file).num_rows for file in parquet_files(folder))


def map_parquet(
    source: Path, columns: Sequence[str] | None, function: BatchFunction, target: Path, gpus: int = 0
) -> int:
    """Writes `function` of each batch of `source` to the new folder `target`, and returns the row count."""
    _write(read(source, columns), lambda batch: [function(batch)], target, gpus, gpu_rows=2**20)
    return _checked_rows(target, count_rows(source))


def map_files(
    files: Sequence[Path], function: FileFunction, target: Path, expected: int, gpus: int = 0
) -> int:
    """The same for a function that does its own reading, and so can keep a user's rows together."""

    def of_names(batch: pa.Table) -> Iterator[pa.Table]:
        for name in batch["file"].to_pylist():
            yield from function(Path(name))

    _write(names(files), of_names, target, gpus, gpu_rows=1)
    return _checked_rows(target, expected)


def fold[Summary](
    batches: Batches,
    summarise: Callable[[pa.Table], Summary],
    merge: Callable[[Summary, Summary], Summary] = operator.add,
) -> Summary:
    """Tasks summarise the batches, and the driver merges the summaries as they arrive, in any order."""
    if batches.are_few():
        return reduce(merge, map(summarise, batches))

    def pack(batch: pa.Table) -> pa.Table:
        return pa.table({"summary": pa.array([pickle.dumps(summarise(batch))], pa.large_binary())})

    packed = batches.on_ray().map_batches(pack, batch_format="pyarrow", batch_size=None)
    tables: Iterable[pa.Table] = packed.iter_batches(batch_size=None, batch_format="pyarrow")
    summaries: Iterable[Summary] = (pickle.loads(row.as_py()) for table in tables for row in table["summary"])
    return reduce(merge, summaries)


def _write(
    batches: Batches,
    function: Callable[[pa.Table], Iterable[pa.Table]],
    target: Path,
    gpus: int,
    gpu_rows: int,
) -> None:
    """Runs as an actor on each of `gpus`, as tasks on every CPU, or in the driver."""

    def on_cpu(batch: pa.Table) -> Iterator[pa.Table]:
        yield from function(batch)

    class OnGpu:
        def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
            yield from function(batch)

    if gpus:
        pool = ray.data.ActorPoolStrategy(size=gpus)
        rows = batches.on_ray().map_batches(
            OnGpu, batch_format="pyarrow", batch_size=gpu_rows, num_gpus=1, compute=pool
        )
        rows.write_parquet(str(target), **PARQUET)
    elif batches.are_few():
        target.mkdir(parents=True, exist_ok=True)
        for number, table in enumerate(filter(len, chain.from_iterable(map(function, batches)))):
            pq.write_table(table, target / f"{number:06}.parquet", **PARQUET)
    else:
        rows = batches.on_ray().map_batches(on_cpu, batch_format="pyarrow", batch_size=None)
        rows.write_parquet(str(target), **PARQUET)


def _checked_rows(target: Path, expected: int) -> int:
    if (written := count_rows(target)) != expected:
        raise DiscoError(f"{target} holds {written:,} rows, where {expected:,} were expected.")
    return written
