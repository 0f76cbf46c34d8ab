"""The stages that run on Spark: prepare and validate.

Here and in the other stages, a stage first runs any earlier stage that it needs, and does nothing if it is
done. Each imports its engine late, so that a command pays only for the engines that it uses.
"""

from pathlib import Path

from pydantic import BaseModel

from disco.data.gate_result import GateResult
from disco.data.preparation import Preparation
from disco.data.profile import Profile
from disco.errors import DataError
from disco_pipelines.night.context import Night
from disco_pipelines.night.publishing import last_population
from disco_pipelines.night.workspace import once, remove_older_work


class Validation(BaseModel):
    result: GateResult
    champion: int  # the version that drift was measured against, or 0


def prepare(night: Night) -> Preparation:
    def work(folder: Path) -> Preparation:
        with night.display.stage("prepare") as line:
            from disco_jobs.prepared_tables import prepare as prepare_tables

            remove_older_work(night.work, night.as_of)
            prepared = prepare_tables(night.spark(), night.config, night.as_of, folder)
            line.result = f"{prepared.exposure_rows:,} exposures, {prepared.population_rows:,} users to score"
            if left_out := prepared.logged_rows - prepared.exposure_rows:
                line.result += f", {left_out:,} exposures left out"
            return prepared

    return once(night.prepared, Preparation, work)


def gate(night: Night) -> GateResult:
    """What validation found. It stops the night if the users to score are at fault."""
    prepared, champion = prepare(night), night.champion()

    def work(_: Path) -> Validation:
        with night.display.stage("validate") as line:
            from disco_validation.all_checks import validate as validate_tables

            trained_on = night.registry.profile(champion) if champion else None
            before = last_population(night.output, night.as_of)
            result = validate_tables(
                night.spark(), night.config, night.prepared, prepared, trained_on, last_population=before
            )
            line.failed = bool(result.training_faults or result.scoring_faults)
            passed = sum(check.passed for check in result.checks)
            line.result = f"{passed} of {len(result.checks)} checks passed"
            return Validation(result=result, champion=champion.number if champion else 0)

    def holds(validation: Validation) -> bool:
        """A newer champion trained on these rows. One restored by a rollback needs its own drift check."""
        return champion is None or champion.number >= validation.champion

    result = once(night.folder("validate", night.config.gate), Validation, work, holds).result
    night.run.log_validation(result)
    if result.scoring_faults:
        raise _refusal(night, result)
    if night.config.budget and prepared.profile and not result.training_faults:
        profile = prepared.profile
        night.config.budget.check(
            profile.treatment.arms, binary_outcome=profile.outcome.binary, uncompared=prepared.uncompared_arms
        )
    return result


def validate(night: Night) -> Profile:
    """Refuses any fault, and otherwise returns the profile of the rows to train on."""
    result, profile = gate(night), prepare(night).profile
    if result.training_faults or profile is None:
        raise _refusal(night, result)
    return profile


def _refusal(night: Night, result: GateResult) -> DataError:
    night.run.end(succeeded=False)
    faults = dict.fromkeys([*result.scoring_faults, *result.training_faults])
    return DataError("\n- ".join(["The data was refused:", *faults]))
