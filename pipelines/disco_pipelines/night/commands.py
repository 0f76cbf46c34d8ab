"""What each command does, under the output folder's lock and with the engines' output in the log."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from disco.config import Config
from disco.errors import DiscoError
from disco_pipelines.night import challenger, results, tables
from disco_pipelines.night.context import Night
from disco_pipelines.night.publishing import Manifest
from disco_pipelines.night.status import explain, recorded
from disco_pipelines.night.workspace import exclusive
from disco_pipelines.terminal.display import engine_output_to

STAGES: dict[str, Callable[..., object]] = {
    "prepare": tables.prepare,
    "validate": tables.validate,
    "train": challenger.train,
    "evaluate": challenger.evaluate,
    "promote": challenger.promote,
    "score": results.score,
    "allocate": results.allocate,
}


class PublishedWithoutTraining(DiscoError):
    def __init__(self, manifest: Manifest, failure: challenger.Failure) -> None:
        super().__init__(
            f"Training failed, so the champion, version {manifest.model_version}, scored. {failure.message}"
        )
        self.manifest, self.exit_code = manifest, failure.exit_code


@contextmanager
def open_night(config: Config, as_of: date, command: str, same_input: bool) -> Iterator[Night]:
    output = Path(config.output)
    log = output / "logs" / f"{as_of}.log"
    with exclusive(output), recorded(output, as_of, command), engine_output_to(log) as display:
        try:
            with Night(config, as_of, display, same_input) as night:
                yield night
        except DiscoError:
            raise
        except Exception as error:
            traceback.print_exc()
            raise DiscoError(f"{explain(error)}\nThe log has more: {log}") from error


def run(night: Night) -> Manifest:
    """Every stage. If no challenger comes of it, the champion still scores."""
    if done := results.finished(night):
        night.display.console.print(
            "This night is already published, and its input and config are unchanged."
        )
        return done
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
    if failure := results.night_error(night):
        raise PublishedWithoutTraining(manifest, failure)
    return manifest
