"""An output folder belongs to the first config `name` that used it."""

import re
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
    """Writes nothing."""
    owners = _owners(Path(config.output))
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


def _owners(output: Path) -> list[str]:
    latest = publishing.latest(output)
    for record in (latest, read_record(output / STATUS, Status)):
        if record and record.name:
            return [record.name]
    # Release 0.2.0 wrote the name only in the report's title and in the registry.
    if latest and (report := output / latest.report).exists():
        title = re.search(rf"<title>(.+), {latest.as_of}</title>", report.read_text(encoding="utf-8"))
        if title:
            return [title[1]]
    return pipeline_names(output)
