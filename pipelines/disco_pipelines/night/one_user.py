"""Finds one user in a published night, and in the prepared table that it was scored from."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from disco.data import columns
from disco.errors import DataError
from disco_pipelines.night.publishing import Manifest

OTHERS = 2_000  # users to set this one against


def published_row(output: Path, manifest: Manifest, table: str, user_id: str) -> pa.Table:
    """`user_id` is as typed, whatever the type of the ids."""
    row = _dataset(output / manifest.tables[table]).to_table(filter=_is("user_id", user_id))
    if not len(row):
        raise DataError(f"No user {user_id!r} was scored for {manifest.as_of}.")
    return row


def prepared_rows(
    output: Path, manifest: Manifest, user_id: str, features: Sequence[str]
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """The user's features and a fair sample of everyone's, from each population prepared for that date."""
    lowest = np.iinfo(np.int64).min
    sampled = pc.field(columns.USER_HASH) <= lowest + min(
        2**64 * OTHERS // manifest.rows["scores"], 2**64 - 1
    )
    for folder in sorted(output.glob(f"work/{manifest.as_of}-*/prepare/population")):
        population, wanted = _dataset(folder), [columns.USER_HASH, *features]
        if set(wanted) <= set(population.schema.names):
            own, others = (
                population.to_table(wanted, filter=rows).to_pandas()
                for rows in (_is(columns.USER_ID, user_id), sampled)
            )
            if len(own):
                yield own, others.sort_values(columns.USER_HASH)


def _dataset(folder: Path) -> ds.Dataset:
    return ds.dataset([str(file) for file in sorted(folder.rglob("*.parquet"))])


def _is(column: str, user_id: str) -> pc.Expression:
    return pc.field(column).cast(pa.string()) == user_id
