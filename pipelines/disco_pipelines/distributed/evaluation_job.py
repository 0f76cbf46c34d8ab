"""Streams the held-out exposures through the challenger and the champion, on Ray Data."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from disco.config import Config
from disco.data import columns
from disco.data.profile import Profile
from disco.evaluation.assessment import Sums
from disco.evaluation.evaluator import SAMPLE_ROWS, Evaluator, merge
from disco.evaluation.list_check import ListCheck
from disco.evaluation.records import Evaluation
from disco.evaluation.spending import Check
from disco.model.api import DiscoModel
from disco.model.published import forecasts_from_past
from disco_pipelines.distributed import batches, buckets


def evaluate(
    exposures: Path,
    challenger: DiscoModel,
    champion: DiscoModel | None,
    config: Config,
    *,
    same_split: bool = True,
    same_outcome: bool = True,
    tonight: Profile | None = None,
) -> Evaluation:
    """`same_split` says that the champion held out users by tonight's rule, and so has seen none of them."""
    needed = _needed(exposures, challenger, champion)
    evaluator = Evaluator(
        challenger,
        champion,
        budget=config.budget.affordable() if config.budget and not config.exposures.cost else config.budget,
        sample=_sample(exposures, needed, SAMPLE_ROWS),
        forecast=forecasts_from_past,
        same_split=same_split,
        same_outcome=same_outcome,
        tonight=tonight,
        sign=config.exposures.sign,
    )
    return evaluator.conclude(_over_holdout(exposures, needed, evaluator.summarise))


def list_check(exposures: Path, model: DiscoModel, config: Config, tonight: Profile) -> Check:
    needed, sign = _needed(exposures, model), config.exposures.sign
    sample = _sample(exposures, needed, 1)  # the check uses none of the cells that a sample sets
    evaluator = Evaluator(
        model, None, budget=None, sample=sample, forecast=forecasts_from_past, tonight=tonight, sign=sign
    )
    return lambda assigner, plan: _over_holdout(
        exposures, needed, ListCheck(evaluator, assigner, plan).summarise
    )


def _needed(exposures: Path, *models: DiscoModel | None) -> list[str]:
    used = {name for model in models if model for name in model.used_features}
    return [name for name in batches.columns_with(exposures, used) if name != columns.USER_ID]


def _over_holdout(exposures: Path, needed: list[str], summarise: Callable[[pa.Table], Sums]) -> Sums:
    def of_buckets(batch: pa.Table) -> Sums:
        files, held_out = map(Path, batch["file"].to_pylist()), pc.field(columns.HOLDOUT)
        rows = (buckets.read_bucket(exposures, file, needed, held_out) for file in files)
        return reduce(merge, map(summarise, rows))

    return batches.fold(batches.names(buckets.first_files(exposures)), of_buckets, merge)


def _sample(exposures: Path, needed: list[str], rows: int) -> pa.Table:
    """The held-out rows with the lowest hashes, which are the same whatever the files' layout."""
    prepared = ds.dataset(exposures)
    held_out = pc.field(columns.HOLDOUT)
    lowest = np.empty(0, np.int64)
    for batch in prepared.to_batches([columns.USER_HASH], filter=held_out):
        lowest = np.sort(np.append(lowest, batch[columns.USER_HASH]))[:rows]
    chosen = held_out & (pc.field(columns.USER_HASH) <= (lowest[-1] if len(lowest) else 0))
    # One batch at a time: by default, the reader holds several files' worth ahead.
    return prepared.head(2 * rows, needed, filter=chosen, batch_readahead=1, fragment_readahead=1)
