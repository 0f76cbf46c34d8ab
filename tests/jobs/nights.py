"""Small nights for the tests of the Spark jobs and the gate."""

from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from disco.config import Config
from disco_jobs.prepared_tables import prepare
from disco_validation.all_checks import validate

AS_OF = date(2026, 3, 31)
COLUMNS = {"treatment": "coupon", "control": "none", "outcome": "retained", "user_id": "user_id"}


def day(text):
    return pd.Timestamp(f"2026-{text}")


def experiment(rows=600, seed=0):
    """One exposure for each user, with its features."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user_id": [f"{number:05d}" for number in range(rows)],
            "at": day("03-13 10:30") + pd.to_timedelta(random.integers(0, 9, rows), "D"),
            "coupon": random.choice(["none", "small"], rows),
            "p": 0.5,
            "retained": random.integers(0, 2, rows),
            "spend": random.lognormal(6, 1, rows).round(2),
            "city": random.choice(["Zürich", "New York", "NA"], rows),
        }
    )


def config_for(folder, table, users=None, events=None, *, features=("spend", "city"), top=None, **exposures):
    """A table is a frame, a path, or a pair of either and the further keys of its section."""

    def section(name, given):
        rows, keys = given if isinstance(given, tuple) else (given, {})
        if isinstance(rows, pd.DataFrame):
            rows.to_parquet(folder / f"{name}.parquet")
            rows = folder / f"{name}.parquet"
        return keys if rows is None else {"path": str(rows), **keys}

    exposures = COLUMNS | section("exposures", table) | exposures
    if events is not None:
        exposures["events"] = section("events", events)
    users = None if users is None else section("users", users)
    return Config(
        name="test",
        output=f"{folder}-out",
        features=features,
        exposures=exposures,
        users=users,
        **(top or {}),
    )


class Night:
    def __init__(self, spark, folder, *tables, as_of=AS_OF, **settings):
        self.spark, self.folder = spark, folder / "prepared"
        self.config = config_for(folder, *tables, **settings)
        self.preparation = prepare(spark, self.config, as_of, self.folder)

    def table(self, name):
        """With the prefix taken off the column names."""
        rows = pd.read_parquet(self.folder / name)
        return rows.rename(columns=lambda column: column.removeprefix("disco_"))

    def by_user(self, name, where=None):
        rows = self.table(name)
        return (
            (rows.query(where) if where else rows).sort_values("user_id", kind="stable").set_index("user_id")
        )

    @property
    def left_out(self):
        return {(entry.table, entry.reason): entry.rows for entry in self.preparation.left_out}

    @cached_property
    def gate(self):
        return self.gate_with(None)

    def gate_with(self, champion, last_population=None, **changes):
        return validate(
            self.spark,
            self.config.model_copy(update=changes),
            self.folder,
            self.preparation,
            champion,
            last_population,
        )

    @property
    def failed(self):
        return {check.name for check in self.gate.checks if not check.passed}

    def message(self, name):
        return "\n".join(
            check.message for check in self.gate.checks if check.name == name and not check.passed
        )


def assert_same_tables(one, other):
    assert one.preparation.profile == other.preparation.profile
    pd.testing.assert_frame_equal(one.table("exposures"), other.table("exposures"), check_exact=True)
    pd.testing.assert_frame_equal(one.by_user("population"), other.by_user("population"), check_exact=True)
