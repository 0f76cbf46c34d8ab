"""How the last command ended, for `disco status`."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from disco.errors import DiscoError
from disco_pipelines.night.workspace import Busy, exclusive, read_record, write_record
from disco_pipelines.redaction import redact


class Status(BaseModel):
    as_of: date
    command: str
    state: Literal["running", "interrupted", "succeeded", "failed"]
    message: str = ""


def explain(error: BaseException) -> str:
    """The error in words that are safe to show. An engine's full story stays in the log."""
    if isinstance(error, DiscoError):
        return redact(str(error))
    # Ray wraps an error in tracebacks, whose last line is the cause. Spark puts the cause first.
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    cause = lines[-1] if "Traceback" in str(error) or "ray::" in str(error) else " ".join(lines[:2])
    return redact(f"{type(error).__name__}: {cause}")[:1000]


def read_status(output: Path) -> Status | None:
    status = read_record(output / "status.json", Status)
    if status and status.state == "running":
        try:
            with exclusive(output, wait_seconds=0):
                return status.model_copy(update={"state": "interrupted"})
        except Busy:
            pass
    return status


@contextmanager
def recorded(output: Path, as_of: date, command: str) -> Iterator[None]:
    """A command that is killed stays "running", which `read_status` sees through."""
    file = output / "status.json"
    write_record(file, Status(as_of=as_of, command=command, state="running"))
    try:
        yield
    except Exception as error:
        write_record(file, Status(as_of=as_of, command=command, state="failed", message=explain(error)))
        raise
    write_record(file, Status(as_of=as_of, command=command, state="succeeded"))
