"""`disco.evaluate`: the night's evaluation, on a frame in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from disco.config.decisions import Budget
from disco.data import columns
from disco.data.frame_kinds import as_pandas
from disco.data.labels import label_of, require_columns
from disco.data.profile import Profile
from disco.evaluation.evaluator import Evaluator
from disco.interactive import holdout
from disco.interactive.measurements import Measurements
from disco.interactive.segments import SEGMENT, segments_of
from disco.model.api import DiscoModel
from disco.model.published import forecasts_from_past

SAMPLE_ROWS = 20_000


def evaluate(
    model: Any,
    frame: Any,
    *,
    by: str | None = None,
    cost: Mapping[Any, float] | None = None,
    paid_on_outcome: Sequence[Any] = (),
    **roles: Any,
) -> Measurements:
    """Measures a model's uplifts on rows that it did not train on.

    `model` may be a frame of any tool's uplifts, with a column for each offer. `roles` name the frame's
    columns as in `fit`, and a model brings its own. `by` names a column in whose segments to measure too.
    """
    given = as_pandas(frame)
    read = holdout.of_model if isinstance(model, DiscoModel) else holdout.of_scores
    scorer, rows, profile, labels = read(model, given, roles)
    segments = None
    if by is not None:
        require_columns(given, [by])
        segments, rows[SEGMENT] = segments_of(given[by])
    rows = rows.sort_values([columns.USER_HASH, columns.TIME], kind="stable")
    table, hashes = pa.Table.from_pandas(rows, preserve_index=False), rows[columns.USER_HASH].to_numpy()
    evaluator: Evaluator[Any] = Evaluator(
        scorer,
        None,
        budget=_budget(cost, paid_on_outcome, profile),
        sample=table.filter(hashes <= hashes[:SAMPLE_ROWS][-1]),
        forecast=forecasts_from_past,
        tonight=profile,
    )
    if segments:
        for assessor in evaluator.assessors.values():
            assessor.drivers.append((np.nan, segments))
    found = evaluator.conclude(evaluator.summarise(table)).challenger
    asked = [each.model_copy(update={"feature": by}) for each in found.drivers if each.feature == SEGMENT]
    return Measurements(
        assessment=found,
        by=asked[0] if asked else None,
        labels={label_of(label): label for label in labels},
        like=frame,
        binary=profile.outcome.binary,
        priced=cost is not None,
    )


def _budget(
    cost: Mapping[Any, float] | None, paid_on_outcome: Sequence[Any], profile: Profile
) -> Budget | None:
    if cost is None and not paid_on_outcome:
        return None
    prices = {label_of(offer): price for offer, price in (cost or {}).items()}
    budget = Budget(total=0, cost=prices, paid_on_outcome=tuple(map(label_of, paid_on_outcome)))
    budget.check(profile.treatment.arms, binary_outcome=profile.outcome.binary)
    return budget
