"""Reads the prepared `exposures` a bucket at a time, so that each user's rows are together."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from disco.data.columns import USER_HASH
from disco_pipelines.distributed.batches import parquet_files, read_file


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


def read_share(folder: Path, columns: Sequence[str], rank: int, workers: int) -> Iterator[pa.Table]:
    """An even share of the users, from a run of buckets. Only its first and last hold others' users too."""
    files = parquet_files(folder)
    places = {bucket: place for place, bucket in enumerate(sorted(set(map(_bucket, files))))}
    for file in files:
        # Each bucket is cut into a slice for each worker, and each worker takes as many as there are buckets.
        owners = (places[_bucket(file)] * workers + np.arange(workers)) // len(places)
        for batch in read_file(file, columns) if rank in owners else ():
            # The hash is mixed again, because it also decides the bucket and the holdout.
            mixed = batch[USER_HASH].to_numpy().view(np.uint64) * np.uint64(0xD1B54A32D192ED03)
            yield batch.filter(owners[(mixed >> np.uint64(32)) % np.uint64(workers)] == rank)


def _bucket(file: Path) -> str:
    """Spark names a file part-<partition>-..., and hashes a user to the same partition of every table."""
    return file.stem.split("-")[1]
