"""Digests that change when an input table does."""

from pathlib import Path
from typing import TYPE_CHECKING

from disco.data.spark_text import quoted
from disco_jobs.reading.files import data_files
from disco_pipelines.night.workspace import digest

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def files_digest(path: str) -> str:
    files = data_files(path)
    # A copy can keep a file's size and modification time, but not its inode's change time.
    changed = [] if "://" in path else [Path(file.path).stat().st_ctime_ns for file in files]
    return digest([(file.path, file.size, file.mtime_ns) for file in files], changed)


def catalog_digest(spark: SparkSession, table: str) -> str:
    """Reads the whole table: a view, or a table with deleted rows, can change while its files do not."""
    from pyspark.sql import functions as F

    from disco_jobs.reading.sources import catalog_table

    rows = catalog_table(spark, table)
    row_hash = F.xxhash64(F.struct(*map(quoted, rows.columns)).cast("string"))
    return digest(rows.schema.simpleString(), rows.agg(F.sum(row_hash.cast("decimal(38, 0)"))).first())
