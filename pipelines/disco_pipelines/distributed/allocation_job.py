"""Spends the budget over the whole population, on Ray Data."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date
from functools import partial, reduce
from operator import add
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from disco.allocation.assignments import CARRIED, Assigner
from disco.allocation.limits import Candidates
from disco.allocation.plan import Plan, solve
from disco.allocation.tally import Tally
from disco.allocation.totals import Allocation
from disco.config import Config
from disco.data.profile import Treatment
from disco.evaluation.list_check import measured
from disco.evaluation.spending import Check, spend
from disco_pipelines.distributed import batches

MAX_CELLS = 3_000_000


def allocate(
    scores: Path,
    target: Path | None,
    treatment: Treatment,
    config: Config,
    as_of: date,
    *,
    explore_only: bool = False,
    personal: bool = False,
    check: Check | None = None,
    cost_factors: Mapping[str, float] | None = None,
) -> Allocation:
    """Writes `assignments` to the new folder `target`, if any. `treatment` is that of the model that scored.

    `cost_factors` stand unless `check` measures others.
    """
    present = pq.read_schema(batches.parquet_files(scores)[0]).names
    opening = replace(
        Assigner.of(treatment, config, as_of, present, personal), cost_factors=cost_factors or {}
    )
    read = opening.columns(present)
    # A task holds several arrays of users by arms by limits.
    rows = MAX_CELLS // (len(opening.price_list.arms) * (opening.limits.shared + 1))

    def fold[Sums](folder: Path, columns: list[str], summarise: Callable[[pa.Table], Sums]) -> Sums:
        return batches.fold(
            batches.read(folder, columns), lambda batch: reduce(add, map(summarise, _slices(batch, rows)))
        )

    def solved(assigner: Assigner) -> Plan:
        def scan[Sums](summarise: Callable[[Candidates], Sums]) -> Sums:
            return fold(scores, read, lambda batch: summarise(assigner.candidates(batch)))

        return solve(assigner.limits, assigner.exploration, scan, explore_only=explore_only)

    assigner, plan, held_out = spend(opening, solved, check)

    def assign(batch: pa.Table) -> pa.Table:
        return pa.concat_tables(assigner.assign(plan, part) for part in _slices(batch, rows))

    columns, tally = list({*read, *CARRIED}), partial(Tally.of, assigner)
    if target:
        batches.map_parquet(scores, columns, assign, target)
        sums = fold(target, Tally.columns(assigner), tally)
    else:
        sums = fold(scores, columns, lambda batch: tally(assign(batch)))
    allocation = sums.conclude(assigner, plan)
    return allocation.model_copy(update={"measured": measured(held_out, allocation, config.exposures.cost)})


def _slices(batch: pa.Table, rows: int) -> list[pa.Table]:
    return [batch.slice(start, rows) for start in range(0, max(len(batch), 1), rows)]
