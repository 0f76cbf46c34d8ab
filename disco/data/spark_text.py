"""Names, paths and SQL that the Spark jobs and the gate must spell alike."""

import re
from pathlib import Path

from disco.data.profile import SAMPLE_ROWS

MAX_SAMPLE_CELLS = 20_000_000


def quoted(name: str) -> str:
    """A column's name, with its dots and backticks kept as text."""
    return "`" + name.replace("`", "``") + "`"


def path_to_write(path: str | Path) -> str:
    """A local path says so, or a cluster would look for it on its default file system."""
    return str(path) if "://" in str(path) else f"file://{Path(path).absolute()}"


def path_to_read(path: str | Path) -> str:
    """Readers take a glob, so brackets and stars in a name are escaped."""
    return re.sub(r"([\\\[\]{}*?])", r"\\\1", path_to_write(path))


def in_sample(keys: tuple[str, ...], rows: int, features: int) -> str:
    """A condition that keeps a sample small enough for the driver. Row order plays no part in it."""
    size = min(SAMPLE_ROWS, MAX_SAMPLE_CELLS // features)
    return f"pmod(xxhash64('sample', {', '.join(keys)}), {max(rows, 1)}) < {size}"
