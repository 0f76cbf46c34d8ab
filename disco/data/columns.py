"""The prepared tables, which Spark writes and every later stage reads.

Features keep the names that the config gives them: float32, or text when categorical, with null for a gap.
The other columns start with `disco_`, which no feature may.

exposures   each user's finished exposures, together and in order:
            USER_ID, USER_HASH, TIME, HOLDOUT, ARM, OUTCOME, PROPENSITY, RANDOM, REPEATED, LATEST, doses,
            side outcomes, GROUP, features, and with a users table the UNREADABLE of its row.
            One with propensity 1 is only part of its user's history, and is not learned from.
population  each user to score: USER_ID, USER_HASH, ELIGIBLE, GROUP, UNREADABLE, features

Where users repeat, both are cut into the same buckets of users, and a file's name starts with its bucket.

Two more serve only to make those, and for the gate:

logged      every exposure as it was given, with LEFT_OUT, UNREADABLE and TWIN_SNAPSHOT,
            but no features from the users table
events      the events up to the as-of date: USER_ID, TIME, VALUE, UNREADABLE
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

PREFIX = "disco_"

USER_ID = "disco_user_id"  # as given, type included; the row's position when there are no ids
USER_HASH = "disco_user_hash"  # int64, from the id alone, so it is the same on every night
TIME = "disco_time"  # float64: days since 1970, or the number given; null when there are no times
HOLDOUT = "disco_holdout"  # never trained on; decided by USER_HASH alone
ARM = "disco_arm"  # text; with doses, the offer that the dose is close to, or null
OUTCOME = "disco_outcome"  # float64
PROPENSITY = (
    "disco_propensity"  # float64, as logged; null when none is logged, and in a row that is not RANDOM
)
RANDOM = "disco_random"  # false where the column that `random` names says so; otherwise true
WEIGHT = "disco_weight"  # float64 with mean 1, from `sample_weight`; a night has none
ELIGIBLE = "disco_eligible"
GROUP = "disco_group"  # text, from the column that `budget.by` names; absent without that key

REPEATED = "disco_repeated"  # the user has finished exposures at more than one time
LATEST = "disco_latest"  # the one of a user's exposures that `counterfactuals` is about

LEFT_OUT = "disco_left_out"  # a preparation.Reason, or null
UNREADABLE = "disco_unreadable"  # a list of (table, column, value, wanted); null in a sound row
TWIN_SNAPSHOT = "disco_twin_snapshot"  # the user has two snapshots at the time that was joined
VALUE = "disco_value"  # what an event adds to the outcome


def dose(position: int) -> str:
    """The float64 column for one part of a numeric treatment."""
    return f"disco_dose_{position}"


def sides(cost: str | None, guardrails: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (cost, *guardrails))))


def side(name: str) -> str:
    """The float64 column for a side outcome: the cost, or a guardrail."""
    return f"disco_side_{suffix(name)}"


def published_sides(cost: str | None, guardrails: Iterable[str]) -> dict[str, str]:
    """Their names, by what their columns in `scores` start with."""
    return ({"cost": cost} if cost else {}) | {f"guardrail_{suffix(name)}": name for name in guardrails}


def suffix(label: str) -> str:
    """A label or a column's name in lower snake case."""
    return re.sub(r"[\W_]+", "_", label.lower()).strip("_")


def suffixes(arms: Sequence[str]) -> dict[str, str]:
    """Each arm's part of the published column names. Arms that only a symbol tells apart spell it out."""
    uses = Counter(map(suffix, arms))
    return {
        arm: suffix(arm if uses[suffix(arm)] == 1 and suffix(arm) else re.sub(r"[^\w\s]", _in_words, arm))
        for arm in arms
    }


def _in_words(symbol: re.Match[str]) -> str:
    """Its Unicode name, such as "dollar". A hyphen after a letter or digit only separates words."""
    joins = symbol[0] == "-" and symbol.string[: symbol.start()][-1:].isalnum()
    name = "" if joins else unicodedata.name(symbol[0], "")
    return f" {name.removesuffix(' SIGN').removeprefix('HYPHEN-')} "
