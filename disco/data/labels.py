"""Reads a frame's or an Arrow table's columns as numbers or as labels, whichever type they arrive in."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from disco.errors import DataError

type Table = pd.DataFrame | pa.Table
Label = bool | int | float | str  # an arm as the user wrote it
Column = Any  # a pandas Series, or a pyarrow Array or ChunkedArray


def label_of(value: object) -> str:
    """A value as text: 5, 5.0 and "5" are one label, and so are True and "true"."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def as_labels(values: Column) -> pa.DictionaryArray:
    """The column as dictionary-encoded labels, with null for a gap."""
    if isinstance(values, pd.Series):
        codes, levels = pd.factorize(values)
        indices = pa.array(codes, mask=codes < 0)
    else:
        encoded = pc.dictionary_encode(values)
        encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
        indices, levels = encoded.indices, encoded.dictionary.to_pylist()
    labels = pa.array([label_of(level) for level in levels], pa.string()).dictionary_encode()
    return pa.DictionaryArray.from_arrays(labels.indices.take(indices), labels.dictionary)


def as_numbers(name: str, values: Column) -> np.ndarray:
    """The column as floats, with NaN for a gap."""
    try:
        if not isinstance(values, pd.Series):
            if not pa.types.is_floating(values.type):
                values = values.cast(pa.float64(), safe=False)
            return np.asarray(values.to_numpy(zero_copy_only=False))
        if values.dtype in (np.float32, np.float64):
            return values.to_numpy()
        if values.dtype.kind in "mM":
            raise ValueError("it holds dates or durations; give a number of days instead")
        return values.to_numpy(dtype=np.float64, na_value=np.nan)
    except (ValueError, TypeError, pa.ArrowNotImplementedError) as error:
        raise DataError(f"Column {name!r} must hold numbers: {error}") from None


def rows_of[AnyTable: Table](table: AnyTable, wanted: np.ndarray) -> AnyTable:
    rows: AnyTable = table[wanted] if isinstance(table, pd.DataFrame) else table.filter(wanted)
    return rows


def column_names(table: Table) -> list[str]:
    return list(table.columns if isinstance(table, pd.DataFrame) else table.column_names)


def require_columns(table: Table, names: Sequence[str]) -> None:
    present = Counter(column_names(table))
    if doubled := [name for name in names if present[name] > 1]:
        raise DataError(f"The table has more than one column named {doubled[0]!r}.")
    if missing := [name for name in names if name not in present]:
        raise DataError(
            f"The table lacks the column{'s' * (len(missing) > 1)} {', '.join(map(repr, missing))}."
        )
