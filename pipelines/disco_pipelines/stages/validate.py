"""Checks the prepared tables. A fault in the users to score stops the night; any other stops training."""

from pathlib import Path

import pyarrow.dataset as ds
from pydantic import BaseModel

from disco.data import columns
from disco.data.gate_result import GateResult
from disco_pipelines.night.context import Line, Night
from disco_pipelines.night.failures import refusal, training_profile
from disco_pipelines.night.publishing import last_population


class Validation(BaseModel):
    result: GateResult
    champion: int  # the version that drift was measured against, or 0


def run(night: Night) -> GateResult:
    config, prepared, champion = night.config, night.preparation, night.champion()

    def work(_: Path, line: Line) -> Validation:
        from disco_validation.all_checks import validate

        trained_on = night.registry.profile(champion) if champion else None
        before = last_population(night.output, night.as_of)
        result = validate(night.spark(), config, night.prepared, prepared, trained_on, last_population=before)
        line.failed = bool(result.training_faults or result.scoring_faults)
        line.result = f"{sum(check.passed for check in result.checks)} of {len(result.checks)} checks passed"
        return Validation(result=result, champion=champion.number if champion else 0)

    def is_current(validation: Validation) -> bool:
        """A newer champion trained on these rows. One restored by a rollback needs its own drift check."""
        return champion is None or champion.number >= validation.champion

    new_offers = sorted(
        prepared.small_arms.keys() & config.named_offers
    )  # all that the gate reads of [budget]
    result = night.cached("validate", Validation, work, new_offers, is_current=is_current).result
    night.run.log_validation(result)
    if result.scoring_faults:
        raise refusal(night, result)
    if config.budget and (profile := prepared.profile) and not result.training_faults:
        arms, running = profile.treatment.arms, champion is not None
        config.budget.check(
            arms, binary_outcome=profile.outcome.binary, running=running, learned_cost=bool(profile.cost)
        )
    if config.budget and config.budget.by:
        config.budget.check_groups(_groups(night))
    return result


def _groups(night: Night) -> set[str]:
    population = ds.dataset(night.prepared / "population")
    labels: set[str] = set()
    for batch in population.to_batches([columns.GROUP]):
        labels.update(batch[0].unique().drop_null().to_pylist())
    return labels


def conclude(night: Night) -> None:
    training_profile(night)
