"""Whether the exposures, taken as a whole, are an experiment that can be learned from."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from disco.config import Config
from disco.data import columns
from disco.data.experiment_faults import (
    control_fault,
    cost_fault,
    levels_fault,
    outcome_fault,
    random_rows_fault,
    small_arm_fault,
    time_fault,
)
from disco.data.gate_result import Check, verdict
from disco.data.preparation import Preparation, Reason
from disco.data.profile import Profile
from disco.data.spark_text import quoted
from disco.limits import MAX_CATEGORY_LEVELS, MIN_ROWS_PER_ARM
from disco_validation import failure_examples

MAX_UNKNOWN_USERS = 0.05


def check_size(preparation: Preparation) -> Check:
    fault = None
    if preparation.logged_rows == 0:
        fault = "the table has no rows."
    elif preparation.training_rows == 0:
        reasons = [f"{e.rows:,} {e.reason}" for e in preparation.left_out if e.table == "exposures"]
        reasons += [f"{preparation.holdout_rows} held out"] if preparation.holdout_rows else []
        fault = f"none of the {preparation.logged_rows:,} rows can be trained on: {'; '.join(reasons)}."
    return verdict("rows", "There are rows to train on.", fault)


def check_outcome(profile: Profile) -> Check:
    return verdict("outcome_varies", "The outcome varies.", outcome_fault(profile))


def check_cost(exposures: DataFrame, name: str) -> Check:
    cost = F.col(columns.side(name))
    [(paid, refunded)] = exposures.agg(
        F.sum(F.greatest(cost, F.lit(0))), -F.sum(F.least(cost, F.lit(0)))
    ).collect()
    return verdict("cost", "The cost is what was paid.", cost_fault(name, paid, refunded))


def check_treatment(preparation: Preparation, profile: Profile, config: Config) -> Iterator[Check]:
    yield from (
        _check_doses(preparation, profile) if config.offers else _check_arms(preparation, profile, config)
    )
    if time := config.exposures.time:
        fault = time_fault(time, profile.treatment)
        yield verdict("side_by_side", "The offers ran side by side with the control.", fault)


def _check_arms(preparation: Preparation, profile: Profile, config: Config) -> Iterator[Check]:
    column, arms = config.exposures.treatment_columns[0], preparation.arm_rows
    mixed = profile.treatment.assignment == "mixed"
    small, new = preparation.small_arms, preparation.small_arms.keys() & config.named_offers
    if new:
        notice = f"too few rows to score yet: {', '.join(map(repr, sorted(new)))}."
        yield verdict("new_offers", "", notice, stops=None)
    # A tiny arm that the budget does not name may be a typing error.
    arms = arms | {arm: rows for arm, rows in small.items() if arm not in new}
    if left_out := ", ".join(repr(arm) for arm in preparation.uncompared_arms if arm not in small):
        certain = "by rule" if mixed else "with propensity 1"
        notice = f"left out, as given only {certain} or never beside the control: {left_out}."
        yield verdict("compared", "", notice, stops=None)
    too_few = (
        random_rows_fault(str(config.exposures.random), arms) if mixed else small_arm_fault(column, arms)
    )
    if not (mixed and too_few):  # the control may then be in the log, and only lack random rows
        holds = "There is a control, and an offer to compare with it."
        yield verdict("control", holds, control_fault(column, arms))
    yield verdict("arm_rows", "Every arm has enough rows.", too_few)

    by_suffix = defaultdict(list)
    for arm, suffix in columns.suffixes(list(arms)).items():
        by_suffix[suffix].append(repr(arm))
    clashes = [
        " and ".join(sorted(alike)) for suffix, alike in by_suffix.items() if len(alike) > 1 or not suffix
    ]
    fault = f"arms in column {column!r} must differ in more than case and spacing: {'; '.join(clashes)}."
    yield verdict("arm_names", "Every arm has a column name of its own.", fault if clashes else None)


def _check_doses(preparation: Preparation, profile: Profile) -> Iterator[Check]:
    treatment = profile.treatment
    for arm, offer in zip(treatment.arms, treatment.offers, strict=True):
        for dose, logged in zip(offer, treatment.doses, strict=True):
            low, high = logged.quantile(0), logged.quantile(1)
            fault = (
                f"{arm!r} has {logged.name} = {dose:g}, but the logged doses run from {low:g} to {high:g}."
            )
            inside = not logged.far_from(np.array(dose))
            yield verdict(f"dose:{arm}", f"{arm!r} is among the logged doses.", None if inside else fault)
    rare = [repr(arm) for arm, rows in preparation.arm_rows.items() if rows < MIN_ROWS_PER_ARM]
    fault = f"too few doses lie near {', '.join(rare)} to measure the effect there."
    yield verdict("arm_rows", "Every offer has logged doses near it.", fault if rare else None, stops=None)


def check_join(finished: DataFrame, preparation: Preparation, config: Config) -> Check:
    left_out = {e.reason: e.rows for e in preparation.left_out if e.table == "exposures"}
    unknown = left_out.get(Reason.UNKNOWN_USER, 0)
    later_reasons = Reason.NO_SNAPSHOT, Reason.UNCOVERED, *Reason.overlapping(), Reason.CERTAIN
    joined = preparation.exposure_rows + sum(left_out.get(why, 0) for why in later_reasons)
    fault = None
    if unknown > MAX_UNKNOWN_USERS * (unknown + joined):
        text = f"column {config.exposures.user_id!r} has an id that is not in the users table"
        wrong = F.col(columns.LEFT_OUT) == Reason.UNKNOWN_USER.value
        [fault] = failure_examples.rows_where(wrong, text, finished, config)
        if config.users and (config.users.time or config.users.filter):
            fault += " Rows of users that fail its `filter`, or are later than the as-of date, do not count."
    return verdict("unknown_users", f"At most {MAX_UNKNOWN_USERS:.0%} of ids fail to join.", fault)


def check_levels(exposures: DataFrame, preparation: Preparation) -> Iterator[Check]:
    if preparation.exposure_rows <= MAX_CATEGORY_LEVELS or not preparation.categorical:
        return
    [levels] = exposures.agg(*(F.approx_count_distinct(quoted(n)) for n in preparation.categorical)).collect()
    for name, count in zip(preparation.categorical, levels, strict=True):
        if fault := levels_fault(name, count):
            yield verdict(f"levels:{name}", "", fault)
