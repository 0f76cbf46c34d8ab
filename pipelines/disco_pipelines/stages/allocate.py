"""Spends the budget on the scored users, on Ray Data. A model on hold may only explore."""

from pathlib import Path

from disco.allocation.totals import Allocation
from disco_pipelines.night.budgeting import spend_budget
from disco_pipelines.night.context import Line, Night
from disco_pipelines.night.scoring_model import current_hold, spends_personally, usable_model


def run(night: Night) -> Allocation | None:
    model = usable_model(night)
    on_hold, personal = bool(current_hold(night, model)), spends_personally(night, model)

    def work(folder: Path, line: Line) -> Allocation:
        given = spend_budget(night, model, night.config, folder / "assignments", on_hold=on_hold)
        line.result = f"expected spend {given.spend:,.0f} of {given.total:,.0f}"
        line.result += ", on exploration alone" if on_hold else ""
        return given

    inputs = model.source, on_hold, personal, night.preparation.lists
    return night.cached("allocate", Allocation, work, *inputs) if night.config.budget else None
