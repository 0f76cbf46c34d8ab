"""What the prepare stage found. Later stages read it without starting Spark."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel

from disco.profile import Profile

FeatureType = Literal["double", "long", "string", "boolean"]


class Reason(StrEnum):
    """Why an exposure is not trained on. A row is counted under the first reason that applies."""

    LATER = "dated after the as-of date"
    OLD = "older than the training window"
    UNFINISHED = "outcome window still open"
    UNKNOWN_USER = "user not in the users table"
    NO_SNAPSHOT = "no snapshot before the exposure"
    CERTAIN = "chosen for certain (propensity 1)"

    @classmethod
    def untimely(cls) -> tuple["Reason", ...]:
        """Rows that play no part tonight, so that a fault in them is none yet."""
        return cls.LATER, cls.OLD, cls.UNFINISHED


class LeftOut(BaseModel, frozen=True):
    table: str
    reason: str
    rows: int


class Preparation(BaseModel, frozen=True):
    profile: Profile | None  # of the training split; None when there is nothing to train on
    categorical: tuple[str, ...]  # the features that were read as labels
    feature_types: dict[str, FeatureType]  # as pandas would read them from the input
    split: str  # what decides the holdout; models with different splits cannot be compared
    control: str
    arm_rows: dict[str, int]  # training rows for each arm, the control first
    logged_rows: int  # in the exposures table as it was given
    training_rows: int
    holdout_rows: int
    population_rows: int
    left_out: tuple[LeftOut, ...]

    @property
    def exposure_rows(self) -> int:
        return self.training_rows + self.holdout_rows
