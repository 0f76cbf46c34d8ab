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
FileFunction = Callable[[Path], Iterable[pa.Table]]
Summary = TypeVar("Summary")

BATCH_ROWS = 2**17


class FileTasks(ray.data.Datasource):
    """A task for each file. `ray.data.read_parquet` starts actors to plan each job, which takes seconds."""

    def __init__(self, files: Sequence[Path], read: FileFunction) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.files, self.read = files, read

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ray.data.ReadTask(partial(self.read, file), unknown) for file in self.files]


def parquet_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.parquet"))


def read_file(file: Path, columns: Sequence[str] | None) -> Iterator[pa.Table]:
    with pq.ParquetFile(file) as parquet:
        for batch in parquet.iter_batches(BATCH_ROWS, columns=columns, use_threads=False):
            yield pa.Table.from_batches([batch])


def read(folder: Path, columns: Sequence[str] | None = None, cpus: float = 1) -> ray.data.Dataset:
    """The folder's rows, lazily. Each task that reads them reserves `cpus`."""
    return _each(parquet_files(folder), partial(read_file, columns=columns), cpus)


def columns_with(folder: Path, features: Collection[str]) -> list[str]:
    """A prepared table's own columns, and these of its features."""
    names = pq.read_schema(parquet_files(folder)[0]).names
    return [name for name in names if name in features or name.startswith(PREFIX)]


def count_rows(folder: Path) -> int:
    return sum(pq.read_metadata(file).num_rows for file in parquet_files(folder))


def map_parquet(
    source: Path, columns: Sequence[str] | None, function: BatchFunction, target: Path, gpus: int = 0
) -> int:
    """Writes `function` of each batch of `source` to the new folder `target`, and returns the row count."""
    mapped = _mapped(read(source, columns), lambda batch: [function(batch)], gpus, gpu_rows=2**20)
    return _write(mapped, target, count_rows(source))


def map_files(
    files: Sequence[Path], function: FileFunction, target: Path, expected: int, gpus: int = 0
) -> int:
    """The same for a function that does its own reading, and so can keep a user's rows together."""

    def of_names(batch: pa.Table) -> Iterator[pa.Table]:
        for name in batch["file"].to_pylist():
            yield from function(Path(name))

    return _write(_mapped(names(files), of_names, gpus, gpu_rows=1), target, expected)


def names(files: Sequence[Path]) -> ray.data.Dataset:
    """A batch for each file, with its path in the column `file`."""
    return _each(files, lambda file: [pa.table({"file": [str(file)]})])


def _each(files: Sequence[Path], function: FileFunction, cpus: float = 1) -> ray.data.Dataset:
    rows: ray.data.Dataset = ray.data.read_datasource(
        FileTasks(files, function), override_num_blocks=len(files), num_cpus=cpus
    )
    return rows


def _mapped(
    batches: ray.data.Dataset, function: Callable[[pa.Table], Iterable[pa.Table]], gpus: int, gpu_rows: int
) -> ray.data.Dataset:
    """Runs as tasks on every CPU, or as an actor on each of `gpus`."""

    def on_cpu(batch: pa.Table) -> Iterator[pa.Table]:
        yield from function(batch)

    class OnGpu:
        def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
            yield from function(batch)

    if not gpus:
        return batches.map_batches(on_cpu, batch_format="pyarrow", batch_size=None)
    pool = ray.data.ActorPoolStrategy(size=gpus)
    return batches.map_batches(OnGpu, batch_format="pyarrow", batch_size=gpu_rows, num_gpus=1, compute=pool)


def _write(rows: ray.data.Dataset, target: Path, expected: int) -> int:
    rows.write_parquet(str(target), use_dictionary=False)  # slow, and scores rarely repeat
    if (written := count_rows(target)) != expected:
        raise DiscoError(f"{target} holds {written:,} rows, where {expected:,} were expected.")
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
