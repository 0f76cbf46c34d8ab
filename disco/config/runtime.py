"""The sections that say where the engines run. Without an address, an engine starts embedded."""

from typing import Literal

from pydantic import Field, field_validator

from disco.config.section import Section

Device = Literal["auto", "cpu", "gpu"]


class Spark(Section):
    master: str | None = None
    conf: dict[str, str | int | float | bool] = Field(default_factory=dict)


class Ray(Section):
    address: str | None = None


class Mlflow(Section):
    tracking_uri: str | None = None

    @field_validator("tracking_uri")
    @classmethod
    def _is_supported(cls, uri: str | None) -> str | None:
        if uri and uri.lower().startswith("databricks"):
            raise ValueError(
                "Databricks is not supported: its workspace registry has no aliases, and the champion is "
                "one. Give the URI of an MLflow server or of a database"
            )
        return uri


class Train(Section):
    workers: int | None = Field(default=None, gt=0)  # by default one for each GPU, or one on CPUs
    device: Device = "auto"  # the GPUs that Ray finds, if CUDA can use them


class Score(Section):
    device: Device = "auto"  # whichever is faster for the job
