"""What every row must satisfy, as Great Expectations suites derived from the config."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from disco.config import Config
from disco.data import columns
from disco.data.gate_result import Check, Stage
from disco_validation import failure_examples
from disco_validation.expectations import Expectation, gxe, met

EXPOSURE_KEY = "disco_exposure_key"


@dataclass(frozen=True)
class Rule:
    name: str
    holds: str
    expectation: Expectation
    explain: Callable[[DataFrame], list[str]]  # scans the table, so it is called only on a failure


def check_rows(table: str, rows: DataFrame, rules: list[Rule], stops: Stage) -> list[Check]:
    """One pass decides all the rules."""
    filled, *verdicts = met(
        table, rows, [gxe.ExpectTableRowCountToBeBetween(min_value=1), *(rule.expectation for rule in rules)]
    )
    if not filled:
        return []
    return [
        Check(table=table, name=rule.name, passed=passed, message=message, stops=stops)
        for rule, passed in zip(rules, verdicts, strict=True)
        for message in ([rule.holds] if passed else rule.explain(rows))
    ]


def check_exposures(finished: DataFrame, config: Config) -> list[Check]:
    key = F.concat(F.col(columns.USER_ID).cast("string"), F.lit(" "), F.col(columns.TIME).cast("string"))
    rules = list(_exposure_rules(config))
    return check_rows("exposures", finished.withColumn(EXPOSURE_KEY, key), rules, "training")


def check_population(population: DataFrame, config: Config) -> list[Check]:
    rules = [_readable(config)]
    if user_id := config.id_column(config.users):
        rules.append(_filled(columns.USER_ID, user_id, config))
    if config.users:
        when = (
            f"at their latest {config.users.time!r}" if config.users.time else "and the table has no `time`"
        )
        fault = f"column {user_id!r} has more than one row for some users, {when}"
        rules.append(_unique(columns.USER_ID, "Each user has one row.", fault))
    return check_rows("users" if config.users else "population", population, rules, "scoring")


def check_events(events: DataFrame, config: Config) -> list[Check]:
    rules = [_readable(config)]
    if config.exposures.events and config.exposures.events.value:
        rules.append(_filled(columns.VALUE, config.exposures.events.value, config))
    return check_rows("events", events.filter(F.col(columns.USER_ID).isNotNull()), rules, "training")


def _exposure_rules(config: Config) -> Iterator[Rule]:
    section = config.exposures
    required = {columns.USER_ID: section.user_id, columns.PROPENSITY: section.propensity}
    required[columns.OUTCOME] = None if section.events else section.outcome
    for position, name in enumerate(section.treatment_columns):
        required[columns.dose(position) if config.offers else columns.ARM] = name

    yield _readable(config)
    yield from (_filled(column, name, config) for column, name in required.items() if name)
    if section.propensity:
        # A continuous dose has a density in place of a probability, and that may pass 1.
        most, wanted = (None, "above 0") if config.offers else (1, "above 0 and at most 1")
        propensity = F.col(columns.PROPENSITY)
        wrong = (propensity <= 0) | (propensity > (most or float("inf")))
        yield Rule(
            f"range:{section.propensity}",
            f"Column {section.propensity!r} is {wanted}.",
            gxe.ExpectColumnValuesToBeBetween(
                column=columns.PROPENSITY, min_value=0, strict_min=True, max_value=most
            ),
            partial(
                failure_examples.rows_where, wrong, f"column {section.propensity!r} is not {wanted}", config
            ),
        )
    if section.user_id and section.time:
        fault = f"column {section.time!r} has the same time more than once for some users"
        yield _unique(EXPOSURE_KEY, "No user has two exposures at one time.", fault)
    if config.users and config.users.time:
        fault = f"the users table has two snapshots with the same {config.users.time!r}"
        yield Rule(
            "one_snapshot",
            "Each exposure joins one snapshot.",
            gxe.ExpectColumnValuesToBeInSet(column=columns.TWIN_SNAPSHOT, value_set=[False]),
            partial(failure_examples.rows_where, F.col(columns.TWIN_SNAPSHOT), fault, config),
        )


def _readable(config: Config) -> Rule:
    expectation = gxe.ExpectColumnValuesToBeNull(column=columns.UNREADABLE)
    return Rule(
        "readable", "Every cell can be read.", expectation, partial(failure_examples.unreadable_cells, config)
    )


def _filled(column: str, name: str, config: Config) -> Rule:
    advice = """ (if a blank means the control, set control = "")""" if column == columns.ARM else ""
    return Rule(
        f"filled:{name}",
        f"Column {name!r} has no gaps.",
        gxe.ExpectColumnValuesToNotBeNull(column=column),
        partial(
            failure_examples.rows_where,
            F.col(column).isNull(),
            f"column {name!r} has no value{advice}",
            config,
        ),
    )


def _unique(column: str, holds: str, fault: str) -> Rule:
    # This expectation joins the table's one pass; ExpectColumnValuesToBeUnique would sort it in another.
    expectation = gxe.ExpectColumnProportionOfUniqueValuesToBeBetween(column=column, min_value=1)
    return Rule("unique", holds, expectation, partial(failure_examples.repeats, column, fault))
