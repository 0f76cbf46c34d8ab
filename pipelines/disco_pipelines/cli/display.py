"""A line for each stage on the terminal, and everything else in the log."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from disco_pipelines.redaction import redact


@dataclass
class StageLine:
    name: str
    result: str = ""
    failed: bool = False
    fraction: Callable[[], float] | None = None
    started: float = field(default_factory=time.monotonic)

    def head(self, mark: str, style: str) -> Text:
        return Text.assemble(
            (f"{mark:<5}", style), f"{self.name:<9}{time.monotonic() - self.started:5.0f} s  "
        )

    def __rich__(self) -> Table:
        total, done = (1, self.fraction()) if self.fraction else (None, 0)
        row = Table.grid()
        row.add_row(self.head("", ""), ProgressBar(total, done, width=40))
        return row


class Display:
    """The terminal, as a night's `Reporter`."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.shown: list[str] = []

    def say(self, message: str) -> None:
        self.console.print(message)

    @contextmanager
    def stage(self, name: str) -> Iterator[StageLine]:
        line = StageLine(name)
        self.shown.append(name)
        print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} disco: {name} starts", file=sys.stderr, flush=True)
        try:
            with Live(
                line, console=self.console, transient=True, redirect_stdout=False, redirect_stderr=False
            ):
                yield line
        except BaseException:
            line.failed = True
            raise
        finally:
            head = line.head("FAIL", "red") if line.failed else line.head("ok", "green")
            self.console.print(head + Text(redact(line.result)), soft_wrap=True)


@contextmanager
def engine_output_to(log: Path) -> Iterator[Display]:
    """Sends what this process and its children print to the log, with credentials masked."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        # A process of its own, so that the last output of a killed run still reaches the log.
        redactor = subprocess.Popen(
            [sys.executable, "-P", "-m", "disco_pipelines.redaction"],
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    assert redactor.stdin
    try:
        with (
            redactor.stdin as pipe,
            _redirected(1, pipe.fileno()),
            _redirected(2, pipe.fileno()) as terminal,
            open(terminal, "w", errors="replace", closefd=False) as stream,
        ):
            yield Display(Console(file=stream))
    finally:
        with suppress(subprocess.TimeoutExpired):  # it ends with the last engine process
            redactor.wait(timeout=2)


@contextmanager
def _redirected(descriptor: int, target: int) -> Iterator[int]:
    """Yields a descriptor for where the output went before."""
    before = os.dup(descriptor)
    os.dup2(target, descriptor)
    try:
        yield before
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os.dup2(before, descriptor)
        os.close(before)
