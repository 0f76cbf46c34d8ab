"""The lists of earlier nights: which of them tonight reads, and the ledger of what they did."""

import math
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import pandas as pd
import pyarrow.dataset as ds
from pydantic import BaseModel

from disco.config import Config
from disco.data import lists
from disco.data.lists import PublishedList
from disco.evaluation import ledger
from disco.evaluation.ledger import Entry
from disco_pipelines.night import publishing
from disco_pipelines.night.context import Night
from disco_pipelines.night.publishing import Manifest
from disco_pipelines.night.workspace import cached_record, digest
from disco_pipelines.registry.versions import outcome_settings

LATE_DAYS = 14  # logs lag, so a list is measured again each night for this long after its window closes


class Measured(BaseModel):
    entries: tuple[Entry, ...]


def outcome_key(config: Config) -> str:
    """Stands for what the outcome means. Lists that promised another outcome are not measured."""
    return digest(config.exposures.outcome, outcome_settings(config.exposures))


def closes_on(config: Config, as_of: date) -> date:
    return as_of + timedelta(math.ceil(config.exposures.outcome_window_days or 1))


def lists_to_read(night: Night) -> list[PublishedList]:
    """Those that may keep a user waiting tonight, or whose entry in the ledger may still change."""
    config, earlier = night.config, publishing.published_before(night.output, night.as_of)
    last = next(publishing.published_before(night.output, night.as_of), None)
    if not (last and config.exposures.user_id):
        return []
    found = {}
    for manifest in earlier:
        cooling = (night.as_of - manifest.as_of).days < config.cooldown_days
        if not cooling and (last.as_of - closes_on(config, manifest.as_of)).days >= LATE_DAYS:
            break
        table = manifest.tables.get("assignments")
        if table and any((night.output / table).glob("*.parquet")):
            control = next(iter(manifest.arms))
            found[manifest.folder] = PublishedList(
                manifest.folder, manifest.as_of, control, night.output / table
            )
    return sorted(found.values(), key=lambda each: each.name)


def ledger_of(night: Night) -> tuple[Entry, ...]:
    """Each night hands its ledger to the next, so that old nights and old rows of the log may be deleted."""
    key, read = outcome_key(night.config), night.preparation.lists
    nights = publishing.published_before(night.output, night.as_of + timedelta(1))
    last = next((each for each in nights if each.outcome_key in (None, key)), None)
    before = last.ledger if last else ()
    # A command that resumes from a registered challenger skips the gate, which those exposures passed.
    refused = "validate" in night.results and night.gate.training_faults
    if refused or not (read and night.config.exposures.time):
        return before
    measured = cached_record(
        night.folder("ledger", read), Measured, lambda _: Measured(entries=(*_measure(night),))
    )
    return ledger.updated(before, measured.entries)


def _measure(night: Night) -> Iterator[Entry]:
    """Of a date's several lists, the one that fits the log best was sent. A tie goes to the newest."""
    key, closed = outcome_key(night.config), {}
    for manifest in publishing.published_before(night.output, night.as_of):
        is_closed = closes_on(night.config, manifest.as_of) <= night.as_of
        if manifest.folder in night.preparation.lists and is_closed and manifest.outcome_key in (None, key):
            closed[manifest.folder] = manifest
    sums = _sums(night.prepared / "sent", closed, night.config.exposures.sign)
    for day in {manifest.as_of for manifest in closed.values()}:
        rivals = (manifest for manifest in closed.values() if manifest.as_of == day)
        sent = max(rivals, key=lambda manifest: ledger.agreement(sums[manifest.folder]))
        assert sent.budget, "a night with a list has a budget"
        if entry := ledger.conclude(sums[sent.folder], day, sent.budget["gain"], sent.budget["spend"]):
            yield entry


def _sums(sent: Path, closed: dict[str, Manifest], sign: int) -> dict[str, pd.Series]:
    """One batch at a time, however long the lists are."""
    rows = ds.dataset(sent)
    sums = dict.fromkeys(closed, ledger.summarise(rows.schema.empty_table().to_pandas(), {}))
    for batch in rows.to_batches(batch_readahead=1, fragment_readahead=1):
        for name, part in batch.to_pandas().groupby(lists.LIST):
            if name in closed:
                sums[name] = sums[name] + ledger.summarise(part, closed[name].paid_on_outcome, sign)
    return sums
