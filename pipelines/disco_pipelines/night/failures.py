"""Why a night has no challenger. The champion scores anyway, and the night then ends with that error."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from disco.data.gate_result import GateResult
from disco.data.profile import Profile
from disco.errors import DataError, DiscoError
from disco_pipelines.night.context import Night
from disco_pipelines.night.status import explain
from disco_pipelines.night.workspace import read_record, write_record


class Failure(BaseModel):
    message: str
    exit_code: int = 1


def training_failure(night: Night) -> Failure | None:
    if night.decision():
        return None
    if faults := night.gate.training_faults:
        return Failure(message="\n- ".join(["The exposures were refused:", *faults]), exit_code=3)
    return read_record(_failure_file(night), Failure)


@contextmanager
def recording_failure(night: Night, stage: str) -> Iterator[None]:
    """For later commands to read. A killed process can write nothing, so a failure is recorded up front."""
    write_record(_failure_file(night), Failure(message=f"`disco {stage}` was stopped before it finished."))
    try:
        yield
    except Exception as error:
        code = error.exit_code if isinstance(error, DiscoError) else 1
        write_record(_failure_file(night), Failure(message=explain(error), exit_code=code))
        night.run.end(succeeded=False)
        raise
    _failure_file(night).unlink()


def _failure_file(night: Night) -> Path:
    return night.work / f"failure-{night.fingerprint('train')}.json"


def training_profile(night: Night) -> Profile:
    """The profile of the rows to train on. Raises if validation found a fault in them."""
    if night.gate.training_faults or night.preparation.profile is None:
        raise refusal(night, night.gate)
    return night.preparation.profile


def refusal(night: Night, result: GateResult) -> DataError:
    night.run.end(succeeded=False)
    faults = dict.fromkeys([*result.scoring_faults, *result.training_faults])
    return DataError("\n- ".join(["The data was refused:", *faults]))
