"""Spends the budget over the whole population, on Ray Data."""

from datetime import date
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from disco.allocation.assignments import CARRIED, TALLIED, Assigner
from disco.allocation.knapsack import PassTotals, Plan, solve
from disco.allocation.totals import Allocation
from disco.config import Config
from disco.data.profile import Treatment
from disco_pipelines.distributed import batches


def allocate(
    scores: Path,
    target: Path,
    treatment: Treatment,
    config: Config,
    as_of: date,
    *,
    explore_only: bool = False,
    personal: bool = False,
) -> Allocation:
    """Writes `assignments` to the new folder `target`. `treatment` is that of the model that scored."""
    assigner = Assigner(treatment, config, as_of, personal=personal)
    columns = assigner.columns(pq.read_schema(batches.parquet_files(scores)[0]).names)

    def scan(plan: Plan) -> PassTotals:
        return batches.fold(batches.read(scores, columns), partial(assigner.scan, plan))

    plan = solve(assigner.opening_plan, scan, explore_only=explore_only)
    batches.map_parquet(scores, list({*columns, *CARRIED}), partial(assigner.assign, plan), target)
    return assigner.conclude(plan, batches.fold(batches.read(target, TALLIED), assigner.tally))
