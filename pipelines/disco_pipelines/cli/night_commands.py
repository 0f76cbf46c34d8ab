"""Runs a night's command under the output folder's lock, with the engines' output in the log."""

import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date
from pathlib import Path

from disco.config import Config
from disco.errors import ConfigError, DiscoError
from disco_pipelines.cli.display import engine_output_to
from disco_pipelines.cli.summary import summary
from disco_pipelines.night.context import Night, today
from disco_pipelines.night.ownership import owned
from disco_pipelines.night.status import explain, full_disk_message, recorded
from disco_pipelines.runner import run_night, run_stage
from disco_pipelines.stages.publish import PublishedWithErrors
from disco_pipelines.stages.table import fingerprinted_sections


def run_command(config: Config, as_of: date, command: str, **options: bool) -> None:
    """`command` is "run" or the name of a stage."""
    try:
        with open_night(config, as_of, command, **options) as night:
            if command == "run":
                run_night(night)
            else:
                run_stage(night, command)
    except PublishedWithErrors:
        print(f"\n{summary(night.results['publish'], night.output)}\n", flush=True)
        raise
    if "publish" in night.results:
        print(f"\n{summary(night.results['publish'], night.output)}")
    elif command not in night.reporter.shown:
        print(f"{command}: nothing to do for {as_of}.")


@contextmanager
def open_night(config: Config, as_of: date, command: str, **options: bool) -> Iterator[Night]:
    if as_of > today():
        raise ConfigError(f"--as-of {as_of} is in the future: in UTC, today is {today()}.")
    output = Path(config.output)
    log = output / "logs" / f"{as_of}.log"
    with (
        owned(config),
        recorded(output, config.name, as_of, command),
        engine_output_to(log) as display,
        closing(Night(config, as_of, display, fingerprinted_sections, **options)) as night,
    ):
        # Inside the night, because an error of Spark's can be read only while its JVM runs.
        try:
            yield night
        except DiscoError:
            raise
        except Exception as error:
            traceback.print_exc()
            message = full_disk_message(error) or f"{explain(error)}\nThe log has more: {log}"
            raise DiscoError(message) from error
