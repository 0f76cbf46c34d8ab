"""The gate's checks of the features, for `fit`. Those of the arms and the outcome are in `frames.prepare`."""

import warnings
from collections.abc import Sequence

import pandas as pd

from disco.data import columns
from disco.data.balance import imbalances
from disco.data.drift import changes_of_units
from disco.data.experiment_faults import levels_fault
from disco.data.frames import with_typed_features
from disco.data.gate_result import is_allowed
from disco.data.leaks import leaks
from disco.data.profile import SAMPLE_ROWS, Categorical, Profile
from disco.data.weights import left_to_chance
from disco.errors import ConfigError, DataError

ALLOWABLE = ("balance", "drift", "leak")


def check_features(prepared: pd.DataFrame, profile: Profile, allow: Sequence[str]) -> None:
    """Refuses leaks and changes of units. An imbalance only warns, as the fit adjusts for targeting."""
    if isinstance(allow, str) or not all(is_allowed(str(name), ALLOWABLE) for name in allow):
        raise ConfigError(f"`allow` must list checks of the kinds {ALLOWABLE}, as in ['leak:COLUMN'].")
    rows, names = left_to_chance(prepared), [each.name for each in profile.features]
    for each in profile.features:
        if isinstance(each, Categorical) and (fault := levels_fault(each.name, rows[each.name].nunique())):
            raise DataError(_sentence(fault))
    sample = with_typed_features(rows.sample(min(len(rows), SAMPLE_ROWS), random_state=0), profile)

    units = changes_of_units(sample, profile)
    faults = _unless_allowed("leak", leaks(sample, names, profile.outcome.name), allow)
    faults += _unless_allowed("drift", {name: f"column {name!r} {units[name]}." for name in units}, allow)
    if faults:
        raise DataError("\n".join(faults))
    if profile.treatment.assignment != "targeted":
        drawn = sample[sample[columns.RANDOM]]
        logged = bool(drawn[columns.PROPENSITY].notna().any())
        found = imbalances(drawn, names, profile.treatment, logged=logged)
        if faults := _unless_allowed("balance", found, allow):
            advice = (
                "Leave out any feature that was measured after the offer. "
                "If rules chose the offers, give the right `propensity`, or else `random=False`."
            )
            warnings.warn("\n".join([*faults[:3], advice]), stacklevel=3)


def _unless_allowed(kind: str, faults: dict[str, str], allow: Sequence[str]) -> list[str]:
    return [
        f"{_sentence(fault)} If that is intended, pass allow=[{check!r}]."
        for name, fault in faults.items()
        if not is_allowed(check := f"{kind}:{name}", allow)
    ]


def _sentence(fault: str) -> str:
    return fault[0].upper() + fault[1:]
