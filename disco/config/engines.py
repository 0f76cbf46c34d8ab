"""The sections that say where the engines run. Without an address, an engine starts embedded."""

from disco.config.section import Section


class Spark(Section):
    master: str | None = None
    conf: dict[str, str | int | float | bool] = {}


class Ray(Section):
    address: str | None = None


class Mlflow(Section):
    tracking_uri: str | None = None


class Train(Section):
    workers: int | None = None
