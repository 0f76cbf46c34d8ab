"""Earlier lists, joined to tonight's users and to the log."""

from datetime import timedelta

import pandas as pd
import pytest

from disco.data.lists import PublishedList
from disco_jobs.prepared_tables import prepare
from tests.jobs.nights import AS_OF, config_for, experiment

# user, days ago, arm, propensity. The experiment's own rows are all over 9 days old.
LOGGED = [
    ("00000", 3, "small", 1),
    ("00001", 2, "none", 0.1),
    ("00002", 1, "none", 1),
    ("00003", 0, "small", 0.9),  # tonight's own list
    ("00004", 6.6, "small", 0.9),
    ("00010", 8, "small", 0.88),  # rounded
    ("00011", 7, "none", 0.1),  # sent a day late
    ("00014", 8.05, "none", 0.13),  # at midnight east of UTC, and rounded up
    ("00012", 8, "none", 1),  # not what the list said
]
LISTS = {
    9: [("00010", "small", 0.8837)],  # a backfill, never sent
    8: [
        ("00014", "none", 0.125),
        ("00010", "small", 0.8837),
        ("00011", "none", 0.1),
        ("00012", "none", 0.1),
        ("00013", "none", 1),
    ],
    1: [("00005", "small", 0.9), ("00006", "none", 0.1), ("00007", "none", 1)],
}


@pytest.fixture(scope="module")
def prepared(spark, tmp_path_factory):
    folder, old = tmp_path_factory.mktemp("lists"), experiment()
    log = pd.DataFrame(LOGGED, columns=["user_id", "at", "coupon", "p"]).assign(retained=1)
    log["at"] = pd.Timestamp(AS_OF) - pd.to_timedelta(log["at"], "D")
    log = pd.concat([old[log.columns].assign(at=old["at"] - timedelta(10)), log])
    published = []
    for age, rows in LISTS.items():
        rows = pd.DataFrame(rows, columns=["user_id", "arm", "propensity"])
        rows.assign(expected_gain=0.1, expected_cost=2.0).to_parquet(folder / f"list{age}")
        published.append(PublishedList(str(age), AS_OF - timedelta(age), "none", folder / f"list{age}"))
    config = config_for(
        folder, log, (old, {"static": True}), time="at", propensity="p", outcome_window_days=7
    )
    prepare(spark, config, AS_OF, folder / "prepared", published)
    return lambda name: pd.read_parquet(folder / "prepared" / name).rename(columns=lambda name: name[6:])


def test_the_days_since_come_from_the_log_and_from_lists_that_it_lacks_but_not_from_tonight(prepared):
    users = prepared("population").set_index("user_id")
    assert users.query("days_since_offer <= 7")["days_since_offer"].to_dict() == {
        "00000": 3,
        "00004": 7,
        "00005": 1,
    }
    waiting = {"00001": 2, "00005": 1, "00006": 1}
    assert users.query("days_since_draw < 7")["days_since_draw"].to_dict() == waiting
    assert len(users) == 600


def test_a_listed_row_gets_the_outcome_of_the_logged_row_that_agrees_with_it(prepared):
    counts = prepared("sent").groupby("list")["outcome"].agg(["size", "count"])
    assert counts.T.to_dict("list") == {"9": [1, 0], "8": [4, 3], "1": [2, 0]}
