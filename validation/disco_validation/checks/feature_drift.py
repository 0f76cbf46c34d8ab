"""Tonight's users must suit whichever model scores them: the champion, or one trained tonight."""

from collections.abc import Iterator

import pandas as pd

from disco.config import Config
from disco.data.drift import Drift, changes_of_units, measure_drift
from disco.data.gate_result import Check, Stage, verdict
from disco.data.profile import Numeric, Profile


def compare_users(
    users: pd.DataFrame, config: Config, tonight: Profile | None, champion: Profile | None
) -> tuple[list[Drift], list[Check]]:
    """The drift from the champion's training rows, or from tonight's for a feature that is new to it."""
    if users.empty:
        return [], []
    fresh = _measure(users, config, tonight, tonight)
    # An older champion's profile does not list its calendar features, so tonight's list stands in.
    recorded = champion if champion and champion.calendar is not None else tonight
    drift = fresh | _measure(users, config, champion, recorded)
    table = "users" if config.users else "population"
    checks = [_fault(table, name, d.broken, "scoring") for name, d in drift.items() if d.broken]
    checks += [
        _fault("exposures", name, f"does not match tonight's users, where it {d.broken}", "training")
        for name, d in fresh.items()
        if d.broken and not drift[name].broken
    ]
    if drift and not checks:
        checks = [verdict("drift", "Every feature means what it did in training.", None, table, "scoring")]
    return sorted(drift.values(), key=lambda entry: (entry.broken is None, -entry.distance)), checks


def check_units(sample: pd.DataFrame, profile: Profile) -> Iterator[Check]:
    for name, fault in changes_of_units(sample, profile).items():
        advice = "Mend those rows, or leave them out with `training_window_days`"
        yield _fault("exposures", name, f"{fault}. {advice}", "training")


def _measure(
    users: pd.DataFrame, config: Config, trained: Profile | None, recorded: Profile | None
) -> dict[str, Drift]:
    calendar = recorded.calendar if recorded else None
    return {
        f.name: measure_drift(f, users[f.name], None if calendar is None else f.name in calendar)
        for f in (trained.features if trained else ())
        if f.name in config.features and not (isinstance(f, Numeric) and f.name in config.categorical)
    }


def _fault(table: str, feature: str, fault: str, stops: Stage) -> Check:
    return verdict(f"drift:{feature}", "", f"column {feature!r} {fault}.", table, stops)
