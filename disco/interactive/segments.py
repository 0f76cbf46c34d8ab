"""The segments of any column, for `by`."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from disco.data import columns
from disco.data.labels import as_labels, as_numbers, require_columns
from disco.data.profile import Categorical, Profile, describe_levels, describe_numbers
from disco.errors import ConfigError
from disco.evaluation.bins import Segments

SEGMENT = f"{columns.PREFIX}segment"
MAX_NUMBERS_AS_LEVELS = 12


@dataclass(frozen=True)
class EveryLevel(Segments):
    @property
    def _levels(self) -> list[str]:
        assert isinstance(self.feature, Categorical)
        return list(self.feature.shares)


def segments_of(
    frame: pd.DataFrame, by: str, profile: Profile, sides: Sequence[str]
) -> tuple[Segments, pd.Series]:
    """A number's quartiles, or else each value in order. Also the column to add as SEGMENT."""
    if not isinstance(by, str):
        raise ConfigError(f"`by` must be the name of one column, not a {type(by).__name__}.")
    if by in (profile.outcome.name, *profile.treatment.columns, *sides):
        raise ConfigError(f"`by` must be known before the offer, unlike {by!r}.")
    require_columns(frame, [by])
    column = frame[by]
    if pd.api.types.is_numeric_dtype(column) and column.nunique() > MAX_NUMBERS_AS_LEVELS:
        numbers = as_numbers(SEGMENT, column)
        return Segments(describe_numbers(SEGMENT, numbers)), pd.Series(numbers)
    found = describe_levels(SEGMENT, column)
    in_order = as_labels(pd.Series(pd.factorize(column, sort=True)[1])).to_pylist()
    shares = {level: found.shares[level] for level in in_order if level in found.shares}
    return EveryLevel(found.model_copy(update={"shares": shares})), as_labels(column).to_pandas()
