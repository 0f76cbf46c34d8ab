"""Reads the prepared `exposures` a bucket at a time, so that each user's rows are together."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from disco_pipelines.distributed.batches import parquet_files


def first_files(folder: Path) -> list[Path]:
    """One for each bucket."""
    return list({_bucket(file): file for file in reversed(parquet_files(folder))}.values())


def read_bucket(
    folder: Path, like: Path, columns: Sequence[str], wanted: pc.Expression | None = None
) -> pa.Table:
    """The folder's rows in the bucket of the file `like`, which may belong to another table."""
    files = parquet_files(folder)
    own = [str(file) for file in files if _bucket(file) == _bucket(like)]
    rows = ds.dataset(own, schema=ds.dataset(str(files[0])).schema, format="parquet")
    return rows.to_table(list(columns), filter=wanted, use_threads=False)


def _bucket(file: Path) -> str:
    """Spark names a file part-<partition>-..., and hashes a user to the same partition of every table."""
    return file.stem.split("-")[1]
