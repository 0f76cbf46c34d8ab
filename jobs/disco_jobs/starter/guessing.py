"""Guesses for the starter config: which table is which, and each column's role."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

import pandas as pd

from disco.data.columns import suffix
from disco.data.leaks import leak
from disco.errors import ConfigError
from disco_jobs.starter.first_rows import Sample

FEW_VALUES = 6
USER_ID = (
    r"(user|customer|member|account|client|buyer|player|subscriber)_?(uuid|id|no|number)|user|customer|uid"
)
TREATMENT = r"treatment|treated|arm|variant|coupon|offer"
CONTROL = r"control|none|no(_.*)?|holdout|0|false"
OUTCOME = (
    r"outcome|y|target|response|conversion|visit|purchase|revenue"
    r"|(is_)?(converted|retained|churned|purchased|bought|ordered|clicked|opened|responded)"
)
PROPENSITY = r"propensity(_score)?|p|prob|probability"
ELIGIBLE = r"(is_)?eligible"
ANY_TIME = r"time|timestamp|ts|date|day|dt|ds"
EXPOSURE_TIME = (
    rf"{ANY_TIME}|at|as_of|(assigned|assignment|exposed|exposure|sen[dt]|offered)_(at|on|day|date|time)"
)
SNAPSHOT_TIME = rf"{ANY_TIME}|as_of(_date)?|snapshot(_.*)?|valid_from"
EVENT_TIME = rf"{ANY_TIME}|(order(ed)?|event|purchased?|visit(ed)?|created)_(at|on|date|time)"
# Words in a table's name.
EXPOSURES = r"expos|assign|experiment|offer|coupon|campaign"
EVENTS = r"order|event|visit|purchase|transaction|payment|session|trip"
USERS = r"user|customer|member|account|snapshot|feature|profile"


def sort_tables(samples: Sequence[Sample]) -> tuple[Sample, Sample | None, Sample | None]:
    """The exposures, the users and the events. Where nothing tells them apart, they are in that order."""
    if len(samples) > 3:
        raise ConfigError("Give up to three tables: the exposures, the users and the events.")
    exposures = max(samples, key=_like_exposures)
    others = sorted((sample for sample in samples if sample is not exposures), key=_like_events)
    if len(others) == 1:
        return (exposures, None, others[0]) if _like_events(others[0]) > 0 else (exposures, others[0], None)
    return (exposures, others[0], others[1]) if others else (exposures, None, None)


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, suffix(name))]


def only(names: Sequence[str]) -> str | None:
    return names[0] if len(names) == 1 else None


def column(sample: Sample, pattern: str) -> str | None:
    return only(matching(pattern, sample.names))


def user_id(sample: Sample) -> str | None:
    return column(sample, USER_ID) or column(sample, "id")


def dates(sample: Sample) -> list[str]:
    return [name for name in sample.names if sample.is_date(name)]


def repeats_users(sample: Sample) -> bool:
    name = user_id(sample)
    return bool(name and sample.rows[name].dropna().duplicated().any())


def with_few_values(sample: Sample) -> list[str]:
    return [name for name in sample.names if 1 < sample.rows[name].nunique(dropna=False) <= FEW_VALUES]


def stem(sample: Sample) -> str:
    return suffix(PurePosixPath(sample.path).name.partition(".")[0])


def leaks_in(
    holder: Sample, names: Iterable[str], exposures: Sample, targets: pd.DataFrame
) -> dict[str, str]:
    """Maps each of the holder's columns that copies one of the exposures' `targets` to that target."""
    if holder is not exposures:
        ours, theirs = user_id(exposures), user_id(holder)
        if not (ours and theirs):
            return {}
        last = ~exposures.rows[ours].duplicated(keep="last")
        targets = targets[last].set_axis(exposures.rows[ours][last]).reindex(holder.rows[theirs])
    found = {}
    for name in names:
        values = holder.numbers(name) if holder.is_numeric(name) else holder.rows[name]
        if target := next((str(label) for label, held in targets.items() if leak(values, held)), None):
            found[name] = target
    return found


def _like_exposures(sample: Sample) -> int:
    has_control = any(matching("control|holdout", sample.values(name)) for name in with_few_values(sample))
    signs = [bool(matching(pattern, sample.names)) for pattern in (TREATMENT, PROPENSITY, OUTCOME)]
    named_so = bool(re.search(EXPOSURES, stem(sample)))
    return sum(signs) + has_control + 2 * named_so - bool(re.search(f"{EVENTS}|{USERS}", stem(sample)))


def _like_events(sample: Sample) -> int:
    """Above 0 for events, and below for users."""
    if not (dates(sample) or matching(EVENT_TIME, sample.names)):
        return -9
    if re.search(f"{EVENTS}|{USERS}", name := stem(sample)):
        return 3 if re.search(EVENTS, name) and not re.search("feature|snapshot", name) else -3
    snapshots = bool(matching(SNAPSHOT_TIME, sample.names)) - bool(matching(EVENT_TIME, sample.names))
    return (1 if repeats_users(sample) else -1) - 2 * snapshots
