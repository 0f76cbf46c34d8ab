"""A commented config to start from, written from the first rows of a user's tables."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from disco.config.file import BLANK
from disco.data.columns import suffix
from disco_jobs.starter import guessing
from disco_jobs.starter.first_rows import Sample, read_sample
from disco_jobs.starter.guessing import FEW_VALUES, column, matching, only


def starter_config(*tables: str) -> str:
    """Fills in what the names and values make plain, and leaves the rest blank."""
    exposures, users, events = guessing.sort_tables([read_sample(table) for table in tables])
    name = _unused_name(exposures)
    dated_users = users is not None and _has_snapshots(users)
    time = column(exposures, guessing.EXPOSURE_TIME)
    needs_time = dated_users or events is not None
    if needs_time:
        time = time or only(guessing.dates(exposures))
    holder = users or exposures
    roles = [guessing.user_id(holder)]
    if users:
        roles += [_snapshot_time(users) if dated_users else None, column(users, guessing.ELIGIBLE)]
    else:
        roles += [time, column(exposures, guessing.TREATMENT), column(exposures, guessing.PROPENSITY)]
    lines = [
        f"# Replace each {BLANK}, then: disco run THIS_FILE. Paths start at this file's folder.",
        f"name = {_toml(name)}",
        f"output = {_toml(f'out_{name}')}",
        "",
        *_features(holder, exposures, roles),
        "",
        *_exposures(exposures, time, needs_time, users, events),
        *(_events(events) if events else ()),
        "",
        *_users(users, dated_users, dated_exposures=needs_time or time is not None),
        "",
        "# [budget]",
        "# total = 50000",
        "# cost = { small = 2, large = 5 }",
        "# guardrails = { unsubscribed = 100 }",
    ]
    return "\n".join(lines) + "\n"


def _unused_name(exposures: Sample) -> str:
    """Two pipelines with one name or one output would replace each other's results."""
    name = guessing.stem(exposures) or "uplift"
    if re.fullmatch("exposures?|assignments?|experiment|data|log|table", name):
        name = suffix(f"{Path(exposures.path).parent.name} {name}")
    taken = "".join(file.read_text("utf-8", "replace") for file in Path().glob("*.toml") if file.is_file())
    names = (name if number == 1 else f"{name}_{number}" for number in range(1, len(taken) + 2))
    return next(name for name in names if f'name = "{name}"' not in taken and f'"out_{name}"' not in taken)


def _features(holder: Sample, exposures: Sample, roles: Sequence[str | None]) -> Iterator[str]:
    outcomes = matching(guessing.OUTCOME, exposures.names)
    names = [name for name in holder.names if name not in roles]
    reasons = {name: "an outcome" if name in outcomes else holder.not_a_feature(name) for name in names}
    targets = pd.DataFrame({_toml(name): exposures.numbers(name) for name in outcomes}, exposures.rows.index)
    if treatment := column(exposures, guessing.TREATMENT):
        for arm in exposures.values(treatment)[:FEW_VALUES]:
            targets[f"the arm {_toml(arm)}"] = exposures.rows[treatment].fillna("") == arm
    usable = [name for name in names if not reasons[name]]
    for name, target in guessing.leaks_in(holder, usable, exposures, targets.astype(float)).items():
        reasons[name] = f"it gives {target} away"
    codes = matching(r".*(_id|code|zip)", (n for n in usable if not reasons[n] and holder.is_numeric(n)))

    yield "# Keep only what is known before the offer."
    yield "features = ["
    for name, reason in reasons.items():
        remark = f"left out: {reason}" if reason else _examples(holder.values(name))
        yield f"    {'# ' if reason else ''}{_toml(name)},  # {remark}"
    yield "]"
    yield f"categorical = [{', '.join(map(_toml, codes))}]  # numbers that are labels, such as postcodes"
    yield "features_skip_roles = true  # a column that is given a role below is not a feature"


def _exposures(
    sample: Sample, time: str | None, needs_time: bool, users: Sample | None, events: Sample | None
) -> Iterator[str]:
    treatment = column(sample, guessing.TREATMENT)
    arms = sample.values(treatment) if treatment else []
    yield "[exposures]  # a row for each offer made, control included"
    yield f"path = {_toml(sample.path)}"
    yield _key("treatment", treatment, "the column that holds the arm")
    if not treatment:
        yield from _choices(sample, guessing.with_few_values(sample))
    meaning = f"the arm that got no offer{f': one of {_examples(arms)}' if arms else ''}"
    yield _key("control", only(matching(guessing.CONTROL, arms)), f'{meaning}, or "" if its cell is blank')
    if events:
        yield _key("outcome", f"{guessing.stem(events)}_in_window", "a name for what the events give")
    else:
        outcomes = matching(guessing.OUTCOME, sample.names)
        yield _key("outcome", only(outcomes), "the column to change: 0 or 1, or an amount")
        yield from _choices(sample, outcomes if len(outcomes) > 1 else [])
    yield '# better = "lower"  # if the outcome should fall, as churn should'
    yield '# cost = "COLUMN"  # what each offer really cost, in place of prices under [budget]'
    joined = bool(users or events)
    meaning = "joins the tables" if joined else "without it, each row is a user"
    yield _key("user_id", guessing.user_id(sample), meaning, needed=joined)
    yield _key("time", time, "when the offer was made", needed=needs_time)
    if not time:
        yield from _choices(sample, guessing.dates(sample))
    propensity = column(sample, guessing.PROPENSITY)
    yield _key("propensity", propensity, "the logged probability of the arm received", needed=False)
    if events:
        yield _key("outcome_window_days", None, "a number, such as 7: how long after the offer events count")
    else:
        yield "# outcome_window_days = 7  # younger rows have no outcome yet"


def _events(sample: Sample) -> Iterator[str]:
    time = column(sample, guessing.EVENT_TIME) or only(guessing.dates(sample))
    yield ""
    yield "[exposures.events]  # orders or visits"
    yield f"path = {_toml(sample.path)}"
    yield _key("user_id", column(sample, guessing.USER_ID), "the user id's name in this table")
    yield _key("time", time, "when the event happened")
    if not time:
        yield from _choices(sample, guessing.dates(sample))
    yield 'measure = "any"  # or "count", or "sum" with value = "COLUMN"'
    for name in guessing.with_few_values(sample):
        if void := matching("(cancel|refund|fail|void|return).*", sample.values(name)):
            yield f"# filter.{_toml(name)}.drop = [{', '.join(map(_toml, void))}]  # if these do not count"


def _users(sample: Sample | None, dated: bool, dated_exposures: bool) -> Iterator[str]:
    if sample is None:
        yield "# If the users and their features are in a table of their own, give it to disco init too."
        return
    yield "[users]  # the features, and the users to score"
    yield f"path = {_toml(sample.path)}"
    yield _key("user_id", guessing.user_id(sample), "the user id's name in this table")
    if dated:
        yield _key("time", _snapshot_time(sample), "when the snapshot was taken")
    elif dated_exposures:
        yield "# Were these features the same before every exposure, and untouched by the offers?"
        yield _key("static", None, "true if so; if not, give dated snapshots and their `time`")
    yield _key("eligible", column(sample, guessing.ELIGIBLE), "who may be given an offer", needed=False)


def _has_snapshots(users: Sample) -> bool:
    named = column(users, guessing.SNAPSHOT_TIME)
    return bool(named or (guessing.repeats_users(users) and guessing.dates(users)))


def _snapshot_time(users: Sample) -> str | None:
    return column(users, guessing.SNAPSHOT_TIME) or only(guessing.dates(users))


def _key(key: str, value: str | None, meaning: str, needed: bool = True) -> str:
    if value is None and not needed:
        return f'# {key} = "COLUMN"  # {meaning}'
    return f"{key} = {_toml(value or BLANK)}  # {meaning}"


def _choices(sample: Sample, names: Sequence[str]) -> list[str]:
    return [f"#   {_toml(name)} holds {_examples(sample.values(name))}" for name in names[:20]]


def _examples(values: list[str]) -> str:
    shown = values if len(values) <= FEW_VALUES else values[:2]
    return ", ".join(_toml(value[:24]) for value in shown) + (", ..." if shown != values else "")


def _toml(value: str) -> str:
    """A TOML string. JSON's escapes are TOML's too, but JSON leaves DEL bare."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
