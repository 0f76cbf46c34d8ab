"""An output folder belongs to the first config `name` that used it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from disco.config import Config
from disco.errors import ConfigError
from disco_pipelines.night import publishing
from disco_pipelines.night.status import STATUS, Status
from disco_pipelines.night.workspace import exclusive, read_record
from disco_pipelines.registry.embedded import pipeline_names


def check_owner(config: Config) -> None:
    """Writes nothing. The registry is asked only if neither `latest.json` nor `status.json` has a name."""
    output = Path(config.output)
    records = publishing.latest(output), read_record(output / STATUS, Status)
    owners = [record.name for record in records if record and record.name][:1] or pipeline_names(output)
    if owners and config.name not in owners:
        raise ConfigError(
            f"{config.output} is the output of {' and '.join(map(repr, owners))}, and this config is named "
            f"{config.name!r}. Give it an `output` of its own."
        )


@contextmanager
def owned(config: Config) -> Iterator[None]:
    """Holds the folder's lock."""
    check_owner(config)
    with exclusive(Path(config.output)):
        check_owner(config)  # another config may have come first while this one waited
        yield
