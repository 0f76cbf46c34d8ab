"""What the prepare stage found. Later stages read it without starting Spark."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel

from disco.data.profile import Profile

FeatureType = Literal["double", "long", "string", "boolean"]
Layout = Literal["snapshots", "changes", "unclear"]


class Reason(StrEnum):
    """Why an exposure is not trained on. A row is counted under the first reason that applies."""

    LATER = "dated after the as-of date"
    OLD = "older than the training window"
    UNFINISHED = "outcome window still open"
    UNKNOWN_USER = "user not in the users table"
    NO_SNAPSHOT = "no snapshot before the exposure"
    UNCOVERED = "outcome window not covered by the events"
    AFTER_OFFER = "within the window of an earlier offer"
    BEFORE_OFFER = "another offer came within its window"
    CERTAIN = "chosen for certain (propensity 1)"

    @classmethod
    def untimely(cls) -> tuple[Reason, ...]:
        """Rows that play no part tonight, so that a fault in them is none yet."""
        return cls.LATER, cls.OLD, cls.UNFINISHED

    @classmethod
    def overlapping(cls) -> tuple[Reason, ...]:
        """Rows whose outcome is partly that of another offer to the same user."""
        return cls.AFTER_OFFER, cls.BEFORE_OFFER


class LeftOut(BaseModel, frozen=True):
    table: str
    reason: str
    rows: int


class DatedUsers(BaseModel, frozen=True):
    """What a users table with a `time` holds up to the as-of date."""

    layout: Layout
    age_days: float | None  # of the newest snapshot or change
    usual_gap_days: float | None  # between them; None when there are too few to tell
    earlier_users: int  # in the larger of the two snapshots before the newest; estimated in a large table
    gone_users: int  # missing from the newest snapshot; estimated too
    later_rows: int


class Hole(BaseModel, frozen=True):
    """Days that the events do not cover, from `start` up to but not including `end`."""

    start: int | None  # None for all earlier days
    end: int


class EventSummary(BaseModel, frozen=True):
    holes: tuple[Hole, ...]
    dates_only: bool = False  # no event has a time of day
    reloaded_days: tuple[int, ...] = ()  # every event of these days is there twice, or n times
    joined: int  # events whose id is in the exposures
    unjoined: int
    misspelt: int  # those of the unjoined whose id is another spelling of one in the exposures
    examples: tuple[tuple[str, str], ...]  # of such an id, and the exposures' spelling


class Preparation(BaseModel, frozen=True):
    profile: Profile | None  # of the training split; None when there is nothing to train on
    categorical: tuple[str, ...]  # the features that were read as labels
    feature_types: dict[str, FeatureType]  # as pandas would read them from the input
    split: str  # what decides the holdout; models with different splits cannot be compared
    arm_rows: dict[str, int]  # training rows for each arm, the control first; in a mixed log, the random ones
    logged_rows: int  # in the exposures table as it was given
    training_rows: int
    holdout_rows: int
    population_rows: int
    left_out: tuple[LeftOut, ...]
    uncompared_arms: tuple[str, ...] = ()  # never given by chance, or never beside the control: not scored
    small_arms: dict[str, int] = {}  # those of them that have too few training rows, and how many
    today: float = 0  # the as-of date in the prepared times
    lists: tuple[str, ...] = ()  # the names of the earlier lists that were read
    repeats: bool = False  # some user has exposures at two times, so the population is in buckets
    dated_users: DatedUsers | None = None
    events: EventSummary | None = None

    @property
    def exposure_rows(self) -> int:
        return self.training_rows + self.holdout_rows
