"""What keeps a log from being an experiment. The gate reports every fault, and `fit` raises the first."""

from collections.abc import Collection, Mapping, Sequence

from disco.data.columns import suffix
from disco.data.periods import uncompared_offers
from disco.data.profile import Profile, Treatment
from disco.limits import MAX_CATEGORY_LEVELS, MIN_ROWS_PER_ARM

MAX_REFUNDED = 0.25  # of what was paid


def random_setting_fault(random: bool | str, *, doses: bool, propensity: bool) -> str | None:
    if random is not True and doses:
        return "`random` must be true with numeric doses: targeting is adjusted for only between named arms"
    if random is False and propensity:
        return (
            "`random` cannot be false with a `propensity`, which says that chance chose the arms. "
            "Remove `random` if the propensities are the true ones, and otherwise remove `propensity`"
        )
    return None


def random_rows_fault(column: str, arm_rows: Mapping[str, int]) -> str | None:
    """`arm_rows` counts the rows that `column` marks as random."""
    listed = ", ".join(f"{arm!r} has {rows}" for arm, rows in arm_rows.items() if rows < MIN_ROWS_PER_ARM)
    fault = (
        f"each arm needs {MIN_ROWS_PER_ARM} training rows that column {column!r} marks as random, but "
        f"{listed}. Leave such an offer's rows out, or set `random` to false to rely on the features alone."
    )
    return fault if listed else None


def control_fault(column: str, arm_rows: Mapping[str, int]) -> str | None:
    """`arm_rows` starts with the control."""
    control, found = next(iter(arm_rows)), ", ".join(repr(arm) for arm, rows in arm_rows.items() if rows)
    if not arm_rows[control]:
        return f"column {column!r} never holds the control, {control!r}. Its arms are {found}."
    return f"column {column!r} holds only the control, {control!r}." if len(arm_rows) == 1 else None


def small_arm_fault(column: str, arm_rows: Mapping[str, int]) -> str | None:
    rare = [(arm, rows) for place, (arm, rows) in enumerate(arm_rows.items()) if rows or place]
    listed = ", ".join(f"{arm!r} has {rows}" for arm, rows in rare if rows < MIN_ROWS_PER_ARM)
    fault = f"each arm in column {column!r} needs {MIN_ROWS_PER_ARM} training rows, but {listed}."
    return fault if listed else None


def time_fault(column: str | None, treatment: Treatment) -> str | None:
    periods, arms = treatment.periods, treatment.arms
    if treatment.doses:
        alone = arms[1:] if periods and not any(each.rows for each in periods) else ()
    else:
        alone = uncompared_offers(periods, arms)
    fault = (
        f"by column {column!r}, {', '.join(map(repr, alone))} never ran side by side with the control for "
        f"{MIN_ROWS_PER_ARM} rows, so an effect cannot be told from a change over time. If the arms were "
        "drawn together and logged apart, give the time of the draw."
    )
    return fault if alone else None


def levels_fault(column: str, count: int) -> str | None:
    fault = f"column {column!r} has about {count:,} labels; the limit is {MAX_CATEGORY_LEVELS:,}."
    return fault if count > MAX_CATEGORY_LEVELS else None


def cost_fault(column: str, paid: float, refunded: float) -> str | None:
    """From the sums of the column's positive values, and of the sizes of its negative ones."""
    if refunded > MAX_REFUNDED * paid:
        return f"the cost {column!r} is often negative. Give what was paid as a positive number."
    return None if paid else f"the cost {column!r} is 0 in every row, so no budget could limit it."


def side_name_fault(names: Sequence[str], others: Collection[str | None]) -> str | None:
    """`others` are the columns with another role."""
    if taken := [name for name in names if name in others]:
        return f"the column {taken[0]!r} is a cost or a guardrail, so it cannot have another role"
    if len({suffix(name) for name in names} - {""}) < len(names):
        return f"the names {list(names)} must differ beyond case and spacing, and hold a letter or a digit"
    return None


def outcome_fault(profile: Profile) -> str | None:
    outcome = profile.outcome
    fault = f"the outcome {outcome.name!r} is {outcome.lowest:g} in all {profile.rows:,} training rows."
    return fault if outcome.values.distinct == 1 and outcome.zeros in (0, 1) else None
