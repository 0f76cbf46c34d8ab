"""Spends a budget on tonight's scores: the config's, or another for `disco plan`."""

from pathlib import Path

from disco.allocation.totals import Allocation
from disco.config import Config
from disco_pipelines.night import publishing
from disco_pipelines.night.context import Night
from disco_pipelines.night.scoring_model import measurable_profile, spends_personally
from disco_pipelines.registry.versions import Version


def spend_budget(
    night: Night, model: Version, config: Config, target: Path | None, *, on_hold: bool = False
) -> Allocation:
    from disco_pipelines.distributed.allocation_job import allocate
    from disco_pipelines.distributed.evaluation_job import list_check

    personal, tonight = spends_personally(night, model), measurable_profile(night, model)
    exposures = night.prepared / "exposures"
    night.start_ray()
    return allocate(
        night.folders["score"] / "scores",
        target,
        night.registry.profile(model).treatment,
        config,
        night.as_of,
        explore_only=on_hold,
        personal=personal,
        check=list_check(exposures, night.load_model(model), config, tonight) if tonight else None,
        cost_factors=_last_cost_factors(night, model),
    )


def _last_cost_factors(night: Night, model: Version) -> dict[str, float]:
    """For a night that cannot measure any."""
    last = next(publishing.published_before(night.output, night.as_of), None)
    same = last and last.model_version == model.number and night.config.exposures.cost
    return last.cost_factors if last and same else {}
