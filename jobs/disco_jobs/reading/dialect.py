"""How a CSV file is laid out, judged from its first lines.

DuckDB finds the delimiter. Its own choice of header is wrong under titles or with ragged rows.
"""

import csv
import io
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
from pyarrow import fs

from disco.data.columns import suffix
from disco.errors import DataError

HEAD_CHARACTERS = 200_000
SNIFF = """
    SELECT Delimiter, Escape
    FROM sniff_csv(
        ?, quote = '"', comment = '', all_varchar = true, null_padding = true, ignore_errors = true
    )
"""

Row = tuple[str, ...]


@dataclass(frozen=True)
class Dialect:
    """Files with equal dialects can be read together."""

    delimiter: str
    escape: str
    has_quotes: bool
    titles: tuple[Row, ...]  # the rows above the header
    header: Row
    first_rows: tuple[Row, ...] = field(compare=False)


def sniff(
    system: fs.FileSystem, file: fs.FileInfo, wanted: Collection[str] = (), characters: int = HEAD_CHARACTERS
) -> Dialect:
    """The header is the first row with the most `wanted` names, or else the first that is mostly filled."""
    try:
        with io.TextIOWrapper(system.open_input_stream(file.path), encoding="utf-8-sig") as text:
            head = "".join(line for line in text.readlines(characters) if line.strip())
        with TemporaryDirectory() as folder, duckdb.connect() as database:
            database.execute("SET autoinstall_known_extensions = false").fetchall()
            copy = Path(folder, "head.csv")
            copy.write_text(head, encoding="utf-8")
            [(delimiter, escape)] = database.execute(SNIFF, [str(copy)]).fetchall()
        escape = escape if escape == "\\" else '"'
        dialect = _split(head, delimiter, escape, wanted) if head else None
        # DuckDB does not try spaces.
        if dialect and (_matches(dialect.header, wanted) if wanted else len(dialect.header)) < 2:
            spaced = _split(head, " ", escape, wanted)
            dialect = spaced if not wanted or _matches(spaced.header, wanted) >= 2 else dialect
    except UnicodeDecodeError:
        raise DataError(f"{file.path} is neither Parquet nor UTF-8 text. Save it as CSV UTF-8.") from None
    except (duckdb.Error, csv.Error, OSError) as error:
        raise DataError(f"{file.path} cannot be read as CSV: {str(error).splitlines()[0]}") from None
    if dialect is None:
        raise DataError(f"{file.path} is empty.")
    if dialect.delimiter == " " and "" in dialect.header[1:-1]:
        raise DataError(f"{file.path} is lined up with spaces. Separate its cells with one space or a comma.")
    return dialect


def _split(head: str, delimiter: str, escape: str, wanted: Collection[str]) -> Dialect:
    reader = csv.reader(
        io.StringIO(head),
        delimiter=delimiter,
        escapechar=escape if escape == "\\" else None,
        skipinitialspace=delimiter != " ",
    )
    rows = tuple(tuple(cell.strip() for cell in row) for row in reader)
    width = len(rows[-1])
    header = max(rows[:50], key=lambda row: (_matches(row, wanted), sum(map(bool, row)) > width / 2))
    start = rows.index(header)
    return Dialect(delimiter, escape, '"' in head, rows[:start], header, rows[start + 1 :])


def _matches(row: Row, wanted: Collection[str]) -> int:
    return len(set(map(suffix, wanted)) & set(map(suffix, row)))
