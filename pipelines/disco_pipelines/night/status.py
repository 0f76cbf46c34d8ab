"""How the last command ended, and why it failed, for the terminal and for `disco status`."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from disco.errors import DiscoError
from disco_pipelines.night.workspace import Busy, exclusive, read_record, write_record
from disco_pipelines.redaction import redact

STATUS = "status.json"
FULL_DISK = ("No space left on device", "Disk quota exceeded", "database or disk is full")


class Status(BaseModel):
    name: str | None = None  # the config's
    as_of: date
    command: str
    state: Literal["running", "interrupted", "succeeded", "failed"]
    message: str = ""


def explain(error: BaseException) -> str:
    """The error in words that are safe to show. An engine's traceback stays in the log."""
    if isinstance(error, DiscoError):
        return redact(str(getattr(error, "cause", error)))  # Ray keeps a task's own error there
    if message := full_disk_message(error):
        return message
    # Ray wraps an error in tracebacks, whose last line is the cause. Spark puts the cause first.
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    cause = lines[-1] if "Traceback" in str(error) or "ray::" in str(error) else " ".join(lines[:2])
    return redact(f"{type(error).__name__}: {cause}")[:1000]


def full_disk_message(error: BaseException) -> str | None:
    """Searches the whole traceback, because Spark and Ray wrap the cause in a chain of other errors."""
    text = "".join(traceback.format_exception(error))
    sign = next((sign for sign in FULL_DISK if sign in text), None)
    return sign and (
        f"The disk is full ({sign}). Free some space for the output folder or for temporary files, "
        "and run the command again."
    )


def read_status(output: Path) -> Status | None:
    status = read_record(output / STATUS, Status)
    if status and status.state == "running":
        with suppress(Busy), exclusive(output, wait_seconds=0):
            return status.model_copy(update={"state": "interrupted"})
    return status


@contextmanager
def recorded(output: Path, name: str, as_of: date, command: str) -> Iterator[None]:
    """A command that is killed stays "running", and `read_status` reports it as "interrupted"."""
    file, running = output / STATUS, Status(name=name, as_of=as_of, command=command, state="running")
    try:
        write_record(file, running)
        yield
        write_record(file, running.model_copy(update={"state": "succeeded"}))
    except Exception as error:
        _record_failure(file, running.model_copy(update={"state": "failed", "message": explain(error)}))
        raise


def _record_failure(file: Path, status: Status) -> None:
    try:
        write_record(file, status)
    except OSError:
        # A full disk has no room for a new file, but the old one's block can be written over.
        with suppress(OSError), file.open("r+b") as old:
            old.write(status.model_copy(update={"message": status.message[:500]}).model_dump_json().encode())
            old.truncate()
