"""Publishes a night: its folder appears whole, and then `latest.json` points to it."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from disco.allocation.totals import Limit, Measured
from disco.evaluation.holds import Hold
from disco.evaluation.ledger import Entry
from disco_pipelines.night.workspace import fresh_folder, write_record
from disco_pipelines.upgrades import upgrade_manifest

REPORT, MANIFEST, LATEST = "report.html", "night.json", "latest.json"


class Scoring(BaseModel):
    """What the score stage leaves to be published."""

    rows: dict[str, int]  # for each table written
    warnings: tuple[str, ...]


class Manifest(BaseModel):
    """What `latest.json` holds. Paths are relative to the output folder."""

    format: Literal[1] = 1
    name: str | None = None  # the config's
    as_of: date
    model_version: int
    promoted: bool
    challenger_version: int | None  # None when no challenger was judged
    reasons: tuple[str, ...]
    warnings: tuple[str, ...]
    hold: Hold | None = None  # why the assignments have no offer beyond exploration
    notices: tuple[str, ...]  # data checks that failed but stop nothing
    report: str
    tables: dict[str, str]
    rows: dict[str, int]
    arms: dict[str, str]
    metrics: dict[str, float]
    findings: dict[str, str | bool | float]
    targeting: str | None = None  # what the figures rest on, if rules chose offers in the logs
    budget: dict[str, float] | None
    personal: bool = False  # the budget was spent by the personal scores
    cost_factors: dict[str, float] = {}  # by which held-out users corrected the learned costs
    limits: tuple[Limit, ...] = ()
    min_return: float | None = None
    measured: Measured | None = None  # the list's totals, by the holdout
    better: Literal["higher", "lower"] = "higher"
    paid_on_outcome: dict[str, float] = {}  # the prices of those offers, from which the ledger finds the bill
    ledger: tuple[Entry, ...] = ()  # the earlier lists whose window has closed, the oldest first
    outcome_key: str | None = None  # stands for what the outcome means; older releases did not store it
    fingerprint: str

    @property
    def folder(self) -> str:
        return Path(self.report).parent.name


def latest(output: Path) -> Manifest | None:
    return _read(output, output / LATEST) if (output / LATEST).exists() else None


def is_latest(output: Path, manifest: Manifest) -> bool:
    """Compared as text, because an unknown estimate is NaN, which equals nothing."""
    found = latest(output)
    return found is not None and found.model_dump_json() == manifest.model_dump_json()


def _read(output: Path, file: Path) -> Manifest:
    return Manifest.model_validate(upgrade_manifest(json.loads(file.read_bytes()), output))


def is_whole(output: Path, manifest: Manifest) -> bool:
    """False once someone has deleted the night, or a part of it."""
    return all((output / path).exists() for path in (manifest.report, *manifest.tables.values()))


def published_for(output: Path, as_of: date) -> Iterator[Manifest]:
    for file in sorted((output / "nights").glob(f"{as_of}-*/{MANIFEST}")):
        if is_whole(output, manifest := _read(output, file)):
            yield manifest


def published_before(output: Path, day: date = date.max) -> Iterator[Manifest]:
    """The newest first. `latest.json` counts even if its night was deleted, and so may come twice."""
    files = {file: file.parent.name[:10] for file in (output / "nights").glob(f"[0-9]*/{MANIFEST}")}
    if pointed_at := latest(output):
        files[output / LATEST] = str(pointed_at.as_of)
    for file in sorted(files, key=lambda file: (files[file], file.stat().st_mtime_ns), reverse=True):
        if files[file] < str(day):
            yield _read(output, file)


def last_population(output: Path, as_of: date) -> int | None:
    """How many users the last earlier night scored."""
    return next((manifest.rows["scores"] for manifest in published_before(output, as_of)), None)


def publish_folder(output: Path, manifest: Manifest, tables: Mapping[str, Path], report: str) -> None:
    """A folder that is published and still whole is never written again."""
    folder = (output / manifest.report).parent
    if is_whole(output, manifest) and (folder / MANIFEST).exists():
        return
    staged = fresh_folder(folder.with_name(".partial"))
    for name, source in tables.items():
        shutil.copytree(source, staged / name)
    (staged / REPORT).write_text(report, encoding="utf-8")
    write_record(staged / MANIFEST, manifest)
    for path in staged.rglob("*"):
        _flush(path)
    shutil.rmtree(folder, ignore_errors=True)
    staged.rename(folder)
    _flush(folder.parent)


def point_latest_at(output: Path, manifest: Manifest) -> None:
    if not is_latest(output, manifest):
        write_record(output / LATEST, manifest)


def _flush(path: Path) -> None:
    """So that a power cut cannot leave `latest.json` pointing at files that never reached the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
