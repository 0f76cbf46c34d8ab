"""Publishes a night: its folder appears whole, and then `latest.json` points to it."""

import os
import shutil
from collections.abc import Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from disco_pipelines.night.workspace import fresh_folder, read_record, write_record

REPORT, MANIFEST = "report.html", "night.json"


class Manifest(BaseModel):
    """What `latest.json` holds. Paths are relative to the output folder."""

    format: Literal[1] = 1
    as_of: date
    model_version: int
    promoted: bool
    challenger_version: int | None  # None when no challenger was judged
    reasons: tuple[str, ...]
    warnings: tuple[str, ...]
    notices: tuple[str, ...]  # data checks that failed but stop nothing
    report: str
    tables: dict[str, str]
    rows: dict[str, int]
    arms: dict[str, str]
    metrics: dict[str, float]
    findings: dict[str, str | bool | float]
    budget: dict[str, float] | None
    fingerprint: str


def latest(output: Path) -> Manifest | None:
    return read_record(output / "latest.json", Manifest)


def published_for(output: Path, as_of: date) -> Iterator[Manifest]:
    for file in sorted((output / "nights").glob(f"{as_of}-*/{MANIFEST}")):
        yield Manifest.model_validate_json(file.read_bytes())


def publish_folder(output: Path, manifest: Manifest, tables: Mapping[str, Path], report: str) -> None:
    """A folder that is already published is never written again."""
    folder = (output / manifest.report).parent
    if folder.exists():
        return
    staged = fresh_folder(folder.with_name(".partial"))
    for name, source in tables.items():
        shutil.copytree(source, staged / name)
    (staged / REPORT).write_text(report, encoding="utf-8")
    write_record(staged / MANIFEST, manifest)
    for path in staged.rglob("*"):
        _flush(path)
    staged.rename(folder)
    _flush(folder.parent)


def point_latest_at(output: Path, manifest: Manifest) -> None:
    if latest(output) != manifest:
        write_record(output / "latest.json", manifest)


def _flush(path: Path) -> None:
    """So that a power cut cannot leave `latest.json` pointing at files that never reached the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
