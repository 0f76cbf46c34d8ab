"""Failures that the user can mend. The command line prints them without a traceback."""


class DiscoError(Exception):
    """A failure whose message says all that the user needs."""

    exit_code = 1


class ConfigError(DiscoError, ValueError):
    """The call or the config is wrong."""

    exit_code = 2


class DataError(DiscoError, ValueError):
    """The data is refused."""

    exit_code = 3
