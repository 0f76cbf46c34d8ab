"""What each command does, under the output folder's lock and with the engines' output in the log."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from disco.config import Config
from disco.errors import ConfigError, DiscoError
from disco_pipelines.cli.display import engine_output_to
from disco_pipelines.night import challenger, results, tables
from disco_pipelines.night.champion import describe_hold
from disco_pipelines.night.context import Night, today
from disco_pipelines.night.disk import full_disk_message
from disco_pipelines.night.ownership import owned
from disco_pipelines.night.publishing import Manifest
from disco_pipelines.night.status import explain, recorded

STAGES: dict[str, Callable[..., object]] = {
    "prepare": tables.prepare,
    "validate": tables.validate,
    "train": challenger.train,
    "evaluate": challenger.evaluate,
    "promote": challenger.promote,
    "score": results.score,
    "allocate": results.allocate,
}
ON_HOLD = 4  # the exit code


class PublishedWithErrors(DiscoError):
    """Training failed, or the model is on hold, or both."""

    def __init__(self, manifest: Manifest, failure: challenger.Failure | None) -> None:
        messages = (
            [describe_hold(manifest.model_version, manifest.hold, bool(manifest.budget))]
            if manifest.hold
            else []
        )
        if failure:
            scored = f"Training failed, so the champion, version {manifest.model_version}, scored."
            messages.append(f"{scored} {failure.message}")
        super().__init__("\n".join(messages))
        self.manifest, self.exit_code = manifest, failure.exit_code if failure else ON_HOLD


@contextmanager
def open_night(config: Config, as_of: date, command: str, same_input: bool) -> Iterator[Night]:
    if as_of > today():
        raise ConfigError(f"--as-of {as_of} is in the future: in UTC, today is {today()}.")
    output = Path(config.output)
    log = output / "logs" / f"{as_of}.log"
    with (
        owned(config),
        recorded(output, config.name, as_of, command),
        engine_output_to(log) as display,
        Night(config, as_of, display, same_input) as night,
    ):
        # Inside the night, because an error of Spark's can be read only while its JVM runs.
        try:
            yield night
        except DiscoError:
            raise
        except Exception as error:
            traceback.print_exc()
            raise DiscoError(
                full_disk_message(error) or f"{explain(error)}\nThe log has more: {log}"
            ) from error


def run(night: Night) -> Manifest:
    """Every stage. If no challenger comes of it, the champion still scores."""
    if results.finished(night):
        night.display.console.print(
            "This night is already published, and its input and config are unchanged."
        )
        return publish(night)
    tables.gate(night)
    try:
        challenger.promote(night)
    except Exception:
        if not (night.champion() and results.night_error(night)):
            raise
        traceback.print_exc()
    return publish(night)


def publish(night: Night) -> Manifest:
    manifest = results.publish(night)
    failure = results.night_error(night)
    if failure or manifest.hold:
        raise PublishedWithErrors(manifest, failure)
    return manifest
