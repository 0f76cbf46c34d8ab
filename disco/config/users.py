"""The `[users]` section."""

from disco.config.tables import Source


class Users(Source):
    time: str | None = None
    eligible: str | None = None
