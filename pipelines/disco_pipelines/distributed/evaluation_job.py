"""Streams the held-out exposures through the challenger and the champion, on Ray Data."""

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
from disco.evaluation.evaluator import Evaluator, merge
from disco.evaluation.records import Evaluation
from disco.model.api import DiscoModel
from disco.model.published import forecasts_from_past
from disco_pipelines.distributed import batches, buckets

SAMPLE_ROWS = 20_000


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
    prepared = ds.dataset([str(file) for file in batches.parquet_files(exposures)])
    used = {name for model in (challenger, champion) if model for name in model.used_features}
    needed = [name for name in batches.columns_with(exposures, used) if name != columns.USER_ID]
    evaluator = Evaluator(
        challenger,
        champion,
        budget=config.budget.affordable() if config.budget else None,
        sample=_sample(prepared, needed),
        forecast=forecasts_from_past,
        same_split=same_split,
        same_outcome=same_outcome,
        tonight=tonight,
    )

    def summarise(batch: pa.Table) -> Sums:
        files, held_out = map(Path, batch["file"].to_pylist()), pc.field(columns.HOLDOUT)
        rows = (buckets.read_bucket(exposures, file, needed, held_out) for file in files)
        return reduce(merge, map(evaluator.summarise, rows))

    return evaluator.conclude(batches.fold(batches.names(buckets.first_files(exposures)), summarise, merge))


def _sample(prepared: ds.Dataset, needed: list[str]) -> pa.Table:
    """The held-out rows with the lowest hashes, which are the same whatever the files' layout."""
    held_out = pc.field(columns.HOLDOUT)
    lowest = np.empty(0, np.int64)
    for batch in prepared.to_batches([columns.USER_HASH], filter=held_out):
        lowest = np.sort(np.append(lowest, batch[columns.USER_HASH]))[:SAMPLE_ROWS]
    chosen = held_out & (pc.field(columns.USER_HASH) <= (lowest[-1] if len(lowest) else 0))
    # One batch at a time: by default, the reader holds several files' worth ahead.
    return prepared.head(2 * SAMPLE_ROWS, needed, filter=chosen, batch_readahead=1, fragment_readahead=1)
