"""What every row must satisfy, as Great Expectations suites derived from the config."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from disco.config import Config
from disco.data import columns
from disco.data.gate_result import Check, Stage, verdict
from disco_validation.expectations import Expectation, expectations_met, gxe
from disco_validation.failure_examples import repeats, rows_where, unreadable_cells

EXPOSURE_KEY = "disco_exposure_key"


@dataclass(frozen=True)
class Rule:
    name: str
    holds: str
    expectation: Expectation
    explain: Callable[[DataFrame, Config], list[str]]  # scans the table, so it is called only on a failure


def check_exposures(finished: DataFrame, with_features: DataFrame, config: Config) -> Iterator[Check]:
    finished = _with_faults_of_snapshots(finished, with_features) if config.users else finished
    key = F.concat(F.col(columns.USER_ID).cast("string"), F.lit(" "), F.col(columns.TIME).cast("string"))
    # A row that was not random needs no propensity.
    propensity = F.when(F.col(columns.RANDOM), F.col(columns.PROPENSITY)).otherwise(1)
    rows = finished.withColumns({EXPOSURE_KEY: key, columns.PROPENSITY: propensity})
    return _check("exposures", rows, [*_exposure_rules(config)], config)


def check_population(population: DataFrame, config: Config) -> Iterator[Check]:
    rules, users = [], config.users
    if user_id := config.id_column(users):
        rules.append(_filled(columns.USER_ID, user_id))
    if users:
        when = f"at their latest {users.time!r}" if users.time else "and the table has no `time`"
        fault = f"column {user_id!r} has more than one row for some users, {when}"
        rules.append(_unique(columns.USER_ID, "Each user has one row.", fault))
    return _check("users" if users else "population", population, rules, config, stops="scoring")


def check_events(events: DataFrame, config: Config) -> Iterator[Check]:
    section = config.exposures.events
    rules = [_filled(columns.VALUE, section.value)] if section and section.value else []
    return _check("events", events.filter(F.col(columns.USER_ID).isNotNull()), rules, config)


def _with_faults_of_snapshots(finished: DataFrame, with_features: DataFrame) -> DataFrame:
    own, theirs, key = F.col(columns.UNREADABLE), F.col("disco_theirs"), "disco_row"
    row = F.xxhash64(columns.USER_HASH, columns.TIME).alias(key)
    faults = with_features.filter(own.isNotNull()).groupBy(row).agg(F.first(own).alias("disco_theirs"))
    both = F.coalesce(F.concat(own, theirs), own, theirs)
    return finished.select("*", row).join(faults, key, "left").withColumn(columns.UNREADABLE, both)


def _check(
    table: str, rows: DataFrame, rules: list[Rule], config: Config, stops: Stage = "training"
) -> Iterator[Check]:
    """One pass decides the rules, and that every cell can be read. An empty table gives no checks."""
    readable = gxe.ExpectColumnValuesToBeNull(column=columns.UNREADABLE)
    rules = [Rule("readable", "Every cell can be read.", readable, unreadable_cells), *rules]
    suite = [gxe.ExpectTableRowCountToBeBetween(min_value=1), *(rule.expectation for rule in rules)]
    has_rows, *results = expectations_met(table, rows, suite)
    if not has_rows:
        return
    for rule, passed in zip(rules, results, strict=True):
        for fault in [None] if passed else rule.explain(rows, config):
            yield verdict(rule.name, rule.holds, fault, table, stops)


def _exposure_rules(config: Config) -> Iterator[Rule]:
    section = config.exposures
    required = {columns.USER_ID: section.user_id, columns.PROPENSITY: section.propensity}
    required[columns.OUTCOME] = None if section.events else section.outcome
    required |= {columns.side(name): name for name in config.sides}
    for position, name in enumerate(section.treatment_columns):
        required[columns.dose(position) if config.offers else columns.ARM] = name

    yield from (_filled(column, name) for column, name in required.items() if name)
    if section.propensity:
        yield _propensity_range(section.propensity, is_density=bool(config.offers))
    if section.user_id and section.time:
        fault = f"column {section.time!r} has the same time more than once for some users"
        yield _unique(EXPOSURE_KEY, "No user has two exposures at one time.", fault)
    if config.users and config.users.time:
        fault = f"the users table has two snapshots with the same {config.users.time!r}"
        expectation = gxe.ExpectColumnValuesToBeInSet(column=columns.TWIN_SNAPSHOT, value_set=[False])
        explain = partial(rows_where, F.col(columns.TWIN_SNAPSHOT), fault)
        yield Rule("one_snapshot", "Each exposure joins one snapshot.", expectation, explain)


def _propensity_range(name: str, is_density: bool) -> Rule:
    """A continuous dose has a density in place of a probability, and that may exceed 1."""
    most, wanted = (None, "above 0") if is_density else (1, "above 0 and at most 1")
    column = columns.PROPENSITY
    expectation = gxe.ExpectColumnValuesToBeBetween(
        column=column, min_value=0, strict_min=True, max_value=most
    )
    wrong = (F.col(column) <= 0) | (F.col(column) > (most or float("inf")))
    explain = partial(rows_where, wrong, f"column {name!r} is not {wanted}")
    return Rule(f"range:{name}", f"Column {name!r} is {wanted}.", expectation, explain)


def _filled(column: str, name: str) -> Rule:
    advice = """ (if a blank means the control, set control = "")""" if column == columns.ARM else ""
    advice += " (write 0 for none)" if column == columns.side(name) else ""
    expectation = gxe.ExpectColumnValuesToNotBeNull(column=column)
    explain = partial(rows_where, F.col(column).isNull(), f"column {name!r} has no value{advice}")
    return Rule(f"filled:{name}", f"Column {name!r} has no gaps.", expectation, explain)


def _unique(column: str, holds: str, fault: str) -> Rule:
    # This expectation shares the table's one pass; ExpectColumnValuesToBeUnique would sort it in another.
    expectation = gxe.ExpectColumnProportionOfUniqueValuesToBeBetween(column=column, min_value=1)
    return Rule("unique", holds, expectation, partial(repeats, column, fault))
