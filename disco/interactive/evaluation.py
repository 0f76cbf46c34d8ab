"""`disco.evaluate`: the night's evaluation, on a frame in memory."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import ValidationError

from disco.config.decisions import Budget
from disco.data import columns
from disco.data.frame_kinds import as_pandas
from disco.data.labels import label_of
from disco.data.profile import Profile
from disco.errors import ConfigError
from disco.evaluation.evaluator import SAMPLE_ROWS, Evaluator
from disco.interactive import holdout
from disco.interactive.measurements import Measurements
from disco.interactive.segments import SEGMENT, segments_of
from disco.model.api import DiscoModel
from disco.model.published import forecasts_from_past


def evaluate(
    model: Any,
    frame: Any,
    *,
    by: str | None = None,
    better: Literal["higher", "lower"] = "higher",
    cost: Any = None,
    paid_on_outcome: Sequence[Any] = (),
    **roles: Any,
) -> Measurements:
    """Measures a model's uplifts on rows that it did not train on.

    `model` may be a frame of any tool's uplifts, with a column for each offer. `roles` name the frame's
    columns as in `fit`, and a model brings its own. `by` names a column in whose segments to measure too.
    `cost` holds a price for each offer or, beside scores, is a frame like them.
    """
    given = as_pandas(frame)
    prices, costs = (cost, None) if isinstance(cost, Mapping | pd.Series) else (None, cost)
    if better not in ("higher", "lower"):
        raise ConfigError(f"`better` must be 'higher' or 'lower', not {better!r}.")
    if paid_on_outcome and better == "lower":
        raise ConfigError(
            "`paid_on_outcome` would pay for an outcome that is to be lowered. Give `cost` for each user."
        )
    if not isinstance(model, DiscoModel):
        scorer, rows, profile, labels = holdout.of_scores(model, costs, given, roles)
    elif costs is None:
        scorer, rows, profile, labels = holdout.of_model(model, given, roles)
    else:
        raise ConfigError(
            "With a model, `cost` holds a price for each offer. Leave it out for a learned cost."
        )
    profile = profile.model_copy(update={"cost": scorer.profile.cost if prices is None else None})
    budget = _budget(prices, paid_on_outcome, profile)
    segments = None
    if by is not None:
        segments, rows[SEGMENT] = segments_of(given, by, profile, scorer.profile.sides)

    rows = rows.sort_values([columns.USER_HASH, columns.TIME], kind="stable")
    table, hashes = pa.Table.from_pandas(rows, preserve_index=False), rows[columns.USER_HASH].to_numpy()
    evaluator: Evaluator[Any] = Evaluator(
        scorer,
        None,
        budget=budget,
        sample=table.filter(hashes <= hashes[:SAMPLE_ROWS][-1]),
        forecast=forecasts_from_past,
        tonight=profile,
        sign=-1 if better == "lower" else 1,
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
        priced=budget is not None,
    )


def _budget(prices: Any, paid_on_outcome: Sequence[Any], profile: Profile) -> Budget | None:
    if prices is None and not (paid_on_outcome or profile.cost):
        return None
    cost = {} if prices is None else {label_of(offer): price for offer, price in prices.items()}
    try:
        budget = Budget(total=0, cost=cost, paid_on_outcome=tuple(map(label_of, paid_on_outcome)))
    except ValidationError as error:
        raise ConfigError(f"`cost`: {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from None
    budget.check(
        profile.treatment.arms, binary_outcome=profile.outcome.binary, learned_cost=bool(profile.cost)
    )
    return budget
