"""The `[users]` section."""

from typing import Self

from pydantic import StrictBool, model_validator

from disco.config.tables import Source


class Users(Source):
    time: str | None = None
    eligible: str | None = None
    static: StrictBool = False  # undated features are the same as before every exposure
    change_log: StrictBool | None = None  # a row only when a user changes; by default told from the data

    @model_validator(mode="after")
    def _is_dated_or_static(self) -> Self:
        if self.static and self.time:
            raise ValueError("give either `time` (dated rows) or `static = true`")
        if self.change_log is not None and not self.time:
            raise ValueError("`change_log` needs `time`")
        return self
