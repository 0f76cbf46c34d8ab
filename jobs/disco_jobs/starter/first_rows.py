"""A table's first rows as text, read without Spark, and what their values show.

DuckDB's readers need an extension for S3, and choose other header rows than the night does.
"""

import re
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs

from disco.data.columns import PREFIX, suffix
from disco.errors import DataError
from disco_jobs.reading import parsing
from disco_jobs.reading.conventions import FEW_NUMBERS, holds_amounts
from disco_jobs.reading.dialect import sniff
from disco_jobs.reading.files import data_files, file_system, is_parquet
from disco_jobs.reading.parts import loose_name

# Enough rows to include a rare outcome.
MAX_FILES, MAX_ROWS, MAX_CHARACTERS = 10, 50_000, 5_000_000
USABLE_TYPES = r"(large_)?string|u?int|float|double|decimal|bool|date|timestamp|null"


@dataclass(frozen=True, eq=False)
class Sample:
    path: str
    rows: pd.DataFrame  # text, with NaN for a blank
    declared_text: set[str]  # in Parquet
    unusable: set[str]  # lists, bytes and other types that are not numbers, labels or dates

    @property
    def names(self) -> list[str]:
        return list(self.rows.columns)

    def values(self, name: str) -> list[str]:
        return sorted(self.rows[name].dropna().unique())

    def is_date(self, name: str) -> bool:
        stamped = re.search(r"(^|_)(at|on|day|date|time|timestamp|ts)$", suffix(name))
        in_digits = stamped and self.numbers(name).min() >= 19_000_101
        return bool(in_digits or _matches(self._filled(name), parsing.DATE_LIKE).mean() >= 0.5)

    def numbers(self, name: str) -> pd.Series:
        """As `parsing.number` reads them in Spark, with whichever decimal mark reads more cells."""
        text = self.rows[name].str.strip().str.lower().replace({"true": "1", "false": "0"})
        mark = max(".,", key=lambda mark: _matches(text, parsing.number_pattern(mark)).sum())
        text = text.where(_matches(text, parsing.number_pattern(mark)))
        digits = text.replace({parsing.THOUSANDS[mark]: "", "\u2212": "-"}, regex=True).str.replace(",", ".")
        return pd.to_numeric(digits).astype(float).replace([np.inf, -np.inf], np.nan)

    def is_numeric(self, name: str) -> bool:
        """As `conventions.infer_numbers` decides in Spark. A test runs both on the same cells."""
        text = self._filled(name)
        if name in self.declared_text:
            return holds_amounts(pa.array(text))
        like = _matches(text, parsing.NUMBER_LIKE) | _matches(text, parsing.DATE_LIKE)
        amount = like | _matches(text, parsing.WITH_UNIT)
        words = max(text[~amount].nunique(), FEW_NUMBERS)
        return bool(like.mean() >= 0.5 or text[amount].nunique() > words)

    def not_a_feature(self, name: str) -> str | None:
        """Why the column would be refused as a feature, or could not be learned from."""
        text = self._filled(name)
        if name in self.unusable:
            return "not numbers or labels"
        if name.startswith(PREFIX):
            return f"a feature's name cannot start with {PREFIX}"
        if self.is_date(name):
            return "a date; give a number of days instead"
        numeric = self.is_numeric(name)
        named_as_id = re.search(r"(^|_)(u?u?id|index|unnamed_\d+)$", suffix(re.sub("Id$", "_id", name)))
        if (named_as_id or not numeric) and text.nunique() > max(len(text) / 2, FEW_NUMBERS):
            return "an id, or free text"
        if numeric and len(unread := text[self.numbers(name)[text.index].isna()]):
            return f"{unread.iloc[0][:24]!r} is not a number"
        return None

    def _filled(self, name: str) -> pd.Series:
        text = self.rows[name].dropna()
        return text[~text.str.lower().isin(parsing.GAPS)]


def read_sample(path: str) -> Sample:
    """From files spread over the folder, whose columns may have changed over time."""
    system, root = file_system(path)
    files = data_files(path)
    if not files:
        raise DataError(f"{path} is empty.")
    files = [files[at] for at in np.linspace(len(files) - 1, 0, min(len(files), MAX_FILES), dtype=int)]
    frames, spellings = [], dict[str, str]()
    declared_text, unusable = set[str](), set[str]()
    for file in files:
        table = _first_rows(system, file, len(files))
        cells = {}
        for field, column in zip(table.schema, table.columns, strict=True):
            if not field.name or field.name.startswith("__index_level_"):
                continue
            known = spellings.setdefault(loose_name(field.name), field.name)
            name = field.name if known in table.column_names else known
            kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
            if re.match(r"(large_)?string", str(kind)) and table.schema.metadata != {b"csv": b""}:
                declared_text.add(name)
            if not re.match(USABLE_TYPES, str(kind)):
                unusable.add(name)
            cells[name] = pa.nulls(len(table), pa.string()) if name in unusable else column.cast(pa.string())
        partitions = re.findall(r"([^/=]+)=([^/]*)/", file.path[len(root) :])
        frames.append(pa.table(cells).to_pandas().assign(**{key: unquote(text) for key, text in partitions}))
    rows = pd.concat(frames, ignore_index=True).astype("string[pyarrow]").replace("", None)
    return Sample(path, rows, declared_text, unusable)


def _first_rows(system: fs.FileSystem, file: fs.FileInfo, files: int) -> pa.Table:
    if not is_parquet(system, file):
        dialect = sniff(system, file, characters=MAX_CHARACTERS // files)
        rows = [row for row in dialect.first_rows if len(row) == len(dialect.header)]
        cells = [pa.array([row[at] for row in rows], pa.string()) for at in range(len(dialect.header))]
        return pa.table(cells, names=dialect.header, metadata={"csv": ""})
    try:
        with pq.ParquetFile(file.path, filesystem=system) as opened:
            return pa.table(next(opened.iter_batches(MAX_ROWS // files), opened.schema_arrow.empty_table()))
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{file.path} cannot be read as Parquet: {error}") from None


def _matches(text: pd.Series, pattern: str) -> pd.Series:
    found = pc.match_substring_regex(pa.array(text), pattern).fill_null(False)
    return pd.Series(found.to_numpy(zero_copy_only=False), text.index, bool)
