"""A table's `filter`, and an id column of another name."""

import pandas as pd
import pytest
from pydantic import ValidationError

from disco.config.tables import Source
from disco.data import columns
from disco.errors import ConfigError
from disco_jobs.reading.input_tables import read_inputs
from tests.jobs.nights import config_for, day, experiment

ROWS = experiment(6).assign(
    status=["paid", "Cancelled", " cancelled", None, "PAID", "NA"],
    amount=[5.0, 0.0, 12.5, 1e7, None, -3.0],
    is_test=[False, False, True, False, False, False],
    is_staff=False,
)


def kept(spark, path, conditions):
    """Without ids a row is known by its position, which the filter must not change."""
    config = config_for(path.parent, path, filter=conditions, user_id=None)
    return sorted(row for (row,) in read_inputs(spark, config).exposures.select(columns.USER_ID).collect())


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filter")
    ROWS.to_csv(folder / "rows.csv", index=False, sep=";", decimal=",")
    ROWS.to_parquet(folder / "rows.parquet")
    return folder / "rows.csv", folder / "rows.parquet"


@pytest.mark.parametrize(
    ("conditions", "rows"),
    [
        ({"Status": {"drop": "cancelled"}, "is_staff": {"drop": True}}, [0, 3, 4, 5]),
        ({"status": {"keep": ["paid", ""]}}, [0, 3, 4]),
        ({"amount": {"min": 0, "drop": 0, "gaps": "drop"}, "is_test": {"keep": False}}, [0, 3]),
        ({"amount": {"keep": [12.5, 10_000_000], "gaps": "keep"}}, [2, 3, 4]),
    ],
)
def test_csv_and_parquet_keep_the_same_rows(spark, files, conditions, rows):
    assert [kept(spark, path, conditions) for path in files] == [rows, rows]


@pytest.mark.parametrize(
    ("conditions", "words"),
    [
        ({"state": {"drop": "cancelled"}}, "no column 'state'. Near matches: 'status'"),
        ({"status": {"drop": ["paid", "canceled"]}}, "never holds 'canceled'.*'cancelled'"),
        ({"status": {"keep": "paid"}}, 'has gaps: add gaps = "keep"'),
        ({"status": {"drop": True}}, "compared with numbers, but holds other text"),
        ({"is_staff": {"keep": True}}, "keeps none of the table's 6 rows"),
    ],
)
def test_a_filter_that_does_not_fit_the_table_is_a_config_error(spark, files, conditions, words):
    with pytest.raises(ConfigError, match=words):
        kept(spark, files[0], conditions)


@pytest.mark.parametrize(
    "given", ["status != 'x'", {"status": "x"}, {"status": {}}, {"status": {"keep": []}}]
)
def test_a_filter_of_another_form_is_refused_with_the_right_one(given):
    with pytest.raises(ValidationError, match=r"drop = \[|at least one value"):
        Source(path="orders", filter=given)


def test_orders_with_their_own_id_column_and_cancelled_rows_need_no_rewriting(night, tmp_path):
    rows = experiment(4).assign(at=day("03-01"))
    orders = pd.DataFrame(
        {
            "customer_id": rows.user_id[[0, 0, 1, 2]],
            "at": day("03-02").date(),
            "status": ["paid", "cancelled", "cancelled", None],
            "amount": ["10", "20", "void", "5"],
        }
    )
    closing = pd.DataFrame(
        {"customer_id": "other", "at": [day("02-01").date(), day("03-30").date()], "amount": 1}
    )
    pd.concat([orders, closing]).to_csv(tmp_path / "orders.csv", index=False)
    keys = {"user_id": "customer_id", "time": "at", "filter": {"status": {"drop": "cancelled"}}}
    users = rows.rename(columns={"user_id": "member"}), {"user_id": "member", "static": True}
    events = tmp_path / "orders.csv", keys | {"measure": "sum", "value": "amount"}
    prepared = night(rows, users, events, time="at", outcome_window_days=2)
    assert prepared.by_user("exposures").outcome.tolist() == [10, 0, 5, 0]
    assert prepared.left_out == {("events", "filtered out"): 2}
    assert prepared.table("events").unreadable.isna().all()


def test_a_filtered_change_log_does_not_bring_back_a_closed_account(night):
    changes = [
        ("00000", "01-01", "open"),
        ("00001", "01-02", "open"),
        ("00001", "03-25", "closed"),
        ("00002", "01-03", "closed"),
        ("00003", "01-04", "closed"),
        ("00003", "03-26", "open"),
    ]
    users = pd.DataFrame(changes, columns=["user_id", "on", "status"]).assign(spend=1.0, city="Bern")
    keys = {"time": "on", "filter": {"status": {"keep": "open"}}}
    prepared = night(experiment(2), (users.assign(on=users.on.map(day)), keys), time="at")
    assert prepared.by_user("population").eligible.to_dict() == {"00000": True, "00001": False, "00003": True}
