"""Frames of any library that Narwhals knows, such as polars or Arrow: to pandas, and answers back again.

Narwhals is imported late, because a served model gets only pandas frames and does not install it.
"""

from typing import Any, cast

import pandas as pd
import pyarrow as pa

from disco.data.labels import label_of
from disco.errors import DataError


def as_pandas(frame: object, name: str = "frame") -> pd.DataFrame:
    """`name` is the argument that held it."""
    return frame if isinstance(frame, pd.DataFrame) else cast(pd.DataFrame, _wrapped(frame, name).to_pandas())


def by_position(given: Any, name: str, index: pd.Index) -> Any:
    """Another library's frame or series as pandas, with this index. Anything else is left as it is."""
    import narwhals.stable.v2 as nw

    wrapped = nw.from_native(given, pass_through=True, allow_series=True)
    if isinstance(given, pd.DataFrame | pd.Series) or not isinstance(wrapped, nw.DataFrame | nw.Series):
        return given
    if len(wrapped) != len(index):
        raise DataError(f"`{name}` has {len(wrapped):,} rows, where {len(index):,} are needed.")
    return wrapped.to_pandas().set_axis(index)


def frame_like[Frame](frame: Frame, answer: pd.DataFrame) -> Frame:
    """`answer` in the library of `frame`. The others have no index, and name their columns with text."""
    if isinstance(frame, pd.DataFrame):
        return cast(Frame, answer)
    return cast(Frame, _converted(frame, answer).to_native())


def series_like(frame: object, answer: pd.Series) -> Any:
    """A value for each row."""
    if isinstance(frame, pd.DataFrame):
        return answer
    return _converted(frame, answer.to_frame())[:, 0].to_native()


def summary_like(frame: object, answer: pd.Series | pd.DataFrame) -> Any:
    """For an answer whose index is its own. Without pandas, a Series is one row, and an index is columns."""
    if isinstance(frame, pd.DataFrame):
        return answer
    return frame_like(frame, answer.to_frame().T if isinstance(answer, pd.Series) else answer.reset_index())


def _wrapped(frame: Any, name: str = "frame") -> Any:
    import narwhals.stable.v2 as nw

    wrapped = nw.from_native(frame, pass_through=True)
    if isinstance(wrapped, nw.DataFrame):
        return wrapped
    kind = f"{type(frame).__module__.partition('.')[0]}.{type(frame).__name__}".removeprefix("builtins.")
    advice = " Collect it first." if isinstance(wrapped, nw.LazyFrame) else ""
    raise DataError(f"`{name}` must be a pandas or polars DataFrame or an Arrow table, not {kind}.{advice}")


def _converted(frame: object, answer: pd.DataFrame) -> Any:
    import narwhals.stable.v2 as nw

    table = pa.table({label_of(name): pa.array(column, from_pandas=True) for name, column in answer.items()})
    return nw.from_arrow(table, backend=_wrapped(frame).implementation)
