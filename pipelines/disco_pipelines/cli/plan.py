"""`disco plan`: what another total would buy on a night's scores."""

import math
from datetime import date
from pathlib import Path

from disco.allocation.totals import Allocation
from disco.config import Config
from disco.errors import ConfigError
from disco_pipelines.cli.night_commands import open_night
from disco_pipelines.cli.summary import aligned
from disco_pipelines.night import publishing
from disco_pipelines.night.budgeting import spend_budget
from disco_pipelines.night.context import today
from disco_pipelines.night.scoring_model import stored_safety, usable_model, was_judged
from disco_pipelines.report import money_wording
from disco_pipelines.runner import run_stage


def describe_plan(config: Config, total: float, as_of: date | None) -> str:
    """By default for the newest published night, on the tables that it prepared."""
    if not config.budget:
        raise ConfigError("`disco plan` needs a [budget], for the costs and the other limits.")
    if not 0 <= total < math.inf:
        raise ConfigError(f"--total must be an amount of 0 or more, unlike {total:g}.")
    latest = publishing.latest(Path(config.output))
    as_of = as_of or (latest.as_of if latest else today())
    other = config.model_copy(update={"budget": config.budget.model_copy(update={"total": total})})
    with open_night(config, as_of, "plan", same_input=True) as night:
        model = usable_model(night)
        run_stage(night, "score")
        if was_judged(night, model):
            run_stage(night, "evaluate")
        with night.reporter.stage("plan") as line:
            own, planned = (spend_budget(night, model, each, None) for each in (config, other))
            line.result = f"expected spend {planned.spend:,.0f} of {total:,.0f}"
        hold = stored_safety(night, model).hold
    rows = zip(_labels(own, config), _column(own, config), _column(planned, config), strict=True)
    change = f"{planned.spend - own.spend:+,.0f} spent for an expected {planned.gain - own.gain:+,.1f}"
    return "\n".join(
        [
            f"\n{as_of}, by version {model.number}. Nothing was published.",
            *([f"The model is on hold, so a night would give none of this. {hold.reason}"] if hold else []),
            "",
            *aligned([("", "the config's total", "this total"), *rows]),
            f"\nThe change: {change}.",
            "Each figure is the model's, and then as measured on held-out users, with its 95% interval.",
        ]
    )


def _labels(allocation: Allocation, config: Config) -> list[str]:
    figures = money_wording.figures(allocation, config.exposures)
    offers = (f"Users given {offer}" for offer in list(allocation.arms)[1:])
    return ["Total", *offers, *(figure.label for figure in figures), "Limits that bind"]


def _column(allocation: Allocation, config: Config) -> list[str]:
    figures = (
        f"{each.expected}, measured {each.measured} ({each.interval})" if each.measured else each.expected
        for each in money_wording.figures(allocation, config.exposures)
    )
    users = (f"{given.users:,}" for given in list(allocation.arms.values())[1:])
    binding = money_wording.binding(allocation.limits, allocation.min_return_binds)
    return [f"{allocation.total:,.0f}", *users, *figures, binding]
