"""Working files. A stage's folder is named after its input, and the stage is done once it holds a record."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from disco.errors import DiscoError

WORK_FOLDER = re.compile(r"(\d{4}-\d\d-\d\d)-[0-9a-f]{12,}")
RECORD = "record.json"


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:12]


def write_record(path: Path, record: BaseModel) -> None:
    """Readers see the old file or the new one, never a part."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8") as file:
        file.write(record.model_dump_json(indent=2) + "\n")
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def read_record[Record: BaseModel](path: Path, kind: type[Record]) -> Record | None:
    return kind.model_validate_json(path.read_bytes()) if path.exists() else None


def fresh_folder(folder: Path) -> Path:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder


def cached_record[Record: BaseModel](
    folder: Path,
    kind: type[Record],
    work: Callable[[Path], Record],
    is_current: Callable[[Record], bool] = bool,
) -> Record:
    """The folder's record. If it has none that `is_current`, empties the folder and runs `work` in it."""
    record = read_record(folder / RECORD, kind)
    if record is None or not is_current(record):
        record = work(fresh_folder(folder))
        write_record(folder / RECORD, record)
    return record


def remove_older_work(current: Path, as_of: date) -> None:
    """Keeps later nights, which may be waiting between two stages while an earlier one is backfilled."""
    for folder in current.parent.iterdir():
        name = WORK_FOLDER.fullmatch(folder.name)
        if name and folder != current and name[1] <= str(as_of):
            shutil.rmtree(folder)


@contextmanager
def exclusive(output: Path, wait_seconds: float = 2) -> Iterator[None]:
    """The system releases the lock when its holder dies, so a crash leaves nothing to clear."""
    output.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(output / ".lock").acquire(timeout=wait_seconds)
    except Timeout:
        raise Busy(f"Another disco command is working in {output}. Try again when it has ended.") from None
    with held:
        yield


class Busy(DiscoError):
    """Another command holds the output folder."""
