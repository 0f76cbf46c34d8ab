"""As-of joins, windows, pairs and outcomes from events."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from disco.data.preparation import Reason
from disco.errors import DataError
from tests.jobs.nights import AS_OF, assert_same_tables, day, experiment

WEEK = pd.Timedelta(days=7)
TONIGHT = pd.Timestamp(AS_OF)
SETTINGS = {"time": "at", "propensity": "p", "outcome_window_days": 7, "training_window_days": 50}


def history(seed=0, users=120):
    """Irregular exposures, snapshots and orders on a grid of half days, so that times often tie."""
    random = np.random.default_rng(seed)

    def rows(count, users):
        when = day("02-01") + pd.to_timedelta(random.integers(0, 130, count) * 12, "h")
        return pd.DataFrame({"user_id": random.integers(0, users, count), "at": when}).drop_duplicates()

    exposures, snapshots, orders = rows(900, users + 2), rows(700, users), rows(1500, users)
    exposures["coupon"] = random.choice(["none", "small"], len(exposures))
    exposures["p"] = random.choice([0.5, 1], len(exposures), p=[0.9, 0.1])
    exposures["retained"] = random.integers(0, 2, len(exposures))
    snapshots["spend"] = random.random(len(snapshots)).astype("float32")
    snapshots["city"] = random.choice(["a", "b", None], len(snapshots))
    orders["amount"] = random.integers(1, 5000, len(orders)) / 100
    return exposures, snapshots, orders


def joined_by_pandas(exposures, snapshots):
    snapshots = snapshots[snapshots["at"] <= TONIGHT].sort_values("at").assign(found=True)
    rows = pd.merge_asof(
        exposures.sort_values("at"), snapshots, on="at", by="user_id", allow_exact_matches=False
    )
    offers = rows[(rows.coupon != "none") & (rows["at"] <= TONIGHT)]
    gaps = [offers["at"][offers.user_id == row.user_id] - row.at for row in rows.itertuples()]
    near = pd.Timedelta(0), WEEK - pd.Timedelta(hours=17)
    reasons = {
        Reason.LATER: rows["at"] > TONIGHT,
        Reason.OLD: rows["at"] < TONIGHT - pd.Timedelta(days=50),
        Reason.UNFINISHED: rows["at"] + WEEK > TONIGHT,
        Reason.UNKNOWN_USER: ~rows.user_id.isin(snapshots.user_id),
        Reason.NO_SNAPSHOT: rows.found.isna(),
        Reason.AFTER_OFFER: np.array([(-gap).between(*near, "neither").any() for gap in gaps]),
        Reason.BEFORE_OFFER: np.array([gap.between(*near, "neither").any() for gap in gaps]),
        Reason.CERTAIN: rows.p == 1,
    }
    rows["reason"] = np.select(list(reasons.values()), list(map(str, reasons)), "")
    return rows.sort_values(["user_id", "at"], ignore_index=True)


@pytest.fixture(scope="module")
def dated(night):
    exposures, snapshots, _ = history()
    return night(exposures, (snapshots, {"time": "at"}), **SETTINGS), joined_by_pandas(exposures, snapshots)


def test_each_exposure_gets_the_latest_snapshot_strictly_before_it(dated):
    prepared, expected = dated
    found, expected = prepared.by_user("exposures"), expected[expected.reason.isin(["", Reason.CERTAIN])]
    assert found.index.tolist() == expected.user_id.tolist()
    assert found.spend.tolist() == expected.spend.tolist()
    assert found.city.fillna("gap").tolist() == expected.city.fillna("gap").tolist()
    assert prepared.failed == set()


def test_every_row_that_is_left_out_is_counted_under_its_reason(dated):
    prepared, expected = dated
    counted = {why: rows for (table, why), rows in prepared.left_out.items() if table == "exposures"}
    assert set(counted) == set(Reason) - {Reason.UNCOVERED}
    assert counted == expected.reason[expected.reason != ""].value_counts().to_dict()
    assert prepared.preparation.exposure_rows + sum(counted.values()) == len(expected)


def test_the_population_is_each_users_latest_snapshot_up_to_tonight(dated):
    snapshots = history()[1]
    expected = snapshots[snapshots["at"] <= TONIGHT].sort_values("at").groupby("user_id").spend.last()
    assert dated[0].by_user("population").spend.to_dict() == expected.to_dict()


def test_latest_is_the_last_finished_exposure_even_if_it_was_certain(dated):
    prepared, expected = dated
    expected = expected[expected.reason.isin(["", Reason.CERTAIN])].groupby("user_id").tail(1)
    assert (expected.p == 1).any()
    found = prepared.by_user("exposures", "latest")[["arm", "outcome", "spend"]]
    assert found.to_numpy().tolist() == expected[["coupon", "retained", "spend"]].to_numpy().tolist()


@pytest.mark.parametrize("broadcast_bytes", [-1, 10_000_000])
def test_a_users_exposures_and_tonights_row_are_in_the_same_bucket(night, spark, broadcast_bytes, request):
    request.addfinalizer(lambda: spark.conf.unset("spark.sql.autoBroadcastJoinThreshold"))
    spark.conf.set("spark.sql.autoBroadcastJoinThreshold", broadcast_bytes)
    exposures, snapshots, _ = history()
    prepared = night(exposures, (snapshots, {"time": "at"}), **SETTINGS)

    def buckets(name):
        files = (prepared.folder / name).glob("*.parquet")
        return {
            (user, file.name.split("-")[1]) for file in files for user in pd.read_parquet(file).disco_user_id
        }

    logged, tonight = buckets("exposures"), buckets("population")
    assert logged <= tonight
    assert len(dict(tonight)) == len(tonight)
    assert len({bucket for _, bucket in logged}) == spark.sparkContext.defaultParallelism


def test_a_file_for_each_day_gives_the_same_features_though_days_and_users_are_missing(night, tmp_path):
    random, (exposures, *_) = np.random.default_rng(0), history()
    days = pd.date_range(day("01-20"), day("04-02")).drop([day("03-01"), day("03-02"), day("03-03")])
    snapshots = pd.MultiIndex.from_product([range(120), days], names=["user_id", "at"]).to_frame(index=False)
    late = (snapshots.user_id < 10) & (snapshots["at"] < day("03-08"))
    away = snapshots.user_id.between(10, 20) & snapshots["at"].between(day("01-25"), day("03-15"))
    snapshots = snapshots[~late & ~away].assign(city="a")
    snapshots["spend"] = random.random(len(snapshots)).astype("float32")
    (folder := tmp_path / "100% of our users").mkdir()
    for when, rows in snapshots.groupby("at"):
        rows.to_parquet(folder / f"as of {when:%d %b}.parquet")

    prepared = night(exposures, (folder, {"time": "at"}), **SETTINGS)
    expected = joined_by_pandas(exposures, snapshots)
    assert prepared.left_out["exposures", Reason.NO_SNAPSHOT] == (expected.reason == Reason.NO_SNAPSHOT).sum()
    expected = expected[expected.reason.isin(["", Reason.CERTAIN])]
    assert prepared.by_user("exposures").spend.tolist() == expected.spend.tolist()
    assert (
        prepared.by_user("population").spend.tolist() == snapshots.spend[snapshots["at"] == TONIGHT].tolist()
    )


def test_a_backfill_gives_what_that_night_gave_whatever_the_layout(night, dated, tmp_path):
    for name, rows in zip(("exposures", "snapshots"), history(), strict=False):
        rows = rows[rows["at"] <= TONIGHT].sample(frac=1, random_state=1)
        for part in range(3):
            (tmp_path / name / str(part)).mkdir(parents=True)
            rows.iloc[part::3, ::-1].to_parquet(tmp_path / name / str(part) / "rows.parquet")
    assert_same_tables(
        dated[0], night(tmp_path / "exposures", (tmp_path / "snapshots", {"time": "at"}), **SETTINGS)
    )


def test_yesterdays_exposure_is_left_out_and_not_counted_as_zero(night):
    rows = experiment().astype({"retained": "Int64"})
    rows.loc[:9, ["at", "retained"]] = day("03-30"), None
    prepared = night(rows, time="at", outcome_window_days=7)
    assert prepared.left_out == {("exposures", Reason.UNFINISHED): 10}
    assert set(prepared.table("exposures").user_id) == set(rows.user_id[10:])
    assert prepared.preparation.population_rows == len(rows)
    assert prepared.failed == set()


@pytest.mark.parametrize(
    ("keys", "measure"),
    [
        ({"measure": "sum", "value": "amount"}, lambda amounts: round(sum(amounts), 2)),
        pytest.param({"measure": "count"}, len, marks=pytest.mark.slow),
        pytest.param({"measure": "any"}, lambda amounts: min(len(amounts), 1), marks=pytest.mark.slow),
    ],
)
def test_the_outcome_comes_from_the_events_within_the_window(night, keys, measure):
    exposures, _, orders = history()
    exposures = exposures.drop(columns="retained").assign(spend=1.0)
    guests = orders.head(4).assign(user_id=np.nan, at=day("03-01"))
    orders = pd.concat([orders, orders.head(50), guests])
    prepared = night(
        exposures,
        None,
        (orders, {"time": "at", **keys}),
        features=["spend"],
        time="at",
        outcome_window_days=7,
    )
    finished = exposures[exposures["at"] + WEEK <= TONIGHT].sort_values(["user_id", "at"])
    expected = [
        measure(orders.amount[(orders.user_id == user) & orders["at"].between(at, at + WEEK, "left")])
        for user, at in zip(finished.user_id, finished["at"], strict=True)
    ]
    logged = prepared.table("logged").sort_values(["user_id", "time"])
    assert logged.outcome[~logged.left_out.isin(Reason.untimely())].tolist() == expected
    assert prepared.left_out["events", "no user id"] == 4
    assert prepared.failed == set()


def test_assignments_are_exposures_and_events_that_stop_early_leave_rows_out(night):
    users = experiment()
    assignments = pd.concat(
        users[["user_id"]].assign(arm=users.coupon, propensity=0.5, as_of=date(2026, 3, number))
        for number in (1, 15)
    )
    orders = users[["user_id"]].head(200).assign(at=day("03-01") + pd.to_timedelta(np.arange(200) % 7, "D"))
    settings = {"treatment": "arm", "propensity": "propensity", "time": "as_of", "outcome_window_days": 7}
    prepared = night(assignments, (users, {"static": True}), (orders, {"time": "at"}), **settings)
    assert prepared.table("exposures").outcome.sum() == 200
    assert prepared.failed == {"event_span"}
    assert "from 2026-03-08 to 2026-03-30, so 600 exposures are left out" in prepared.message("event_span")


def test_with_day_numbers_the_last_day_stands_for_tonight(night):
    rows = experiment().assign(at=np.arange(600) % 10 + 1)
    prepared = night(rows, time="at", outcome_window_days=2)
    assert set(prepared.table("exposures").time) == set(range(1, 9))


def test_day_numbers_are_not_compared_with_dates(night):
    with pytest.raises(DataError, match="'at' holds day numbers, but users column 'at' holds dates"):
        night(experiment().assign(at=3), (experiment(), {"time": "at"}), time="at")


def test_eligibility_that_old_snapshots_lack_does_not_stop_training(night):
    rows = experiment()
    old = rows[["user_id", "spend", "city"]].assign(taken=day("03-01"), opted_in=None)
    users = pd.concat([old, old.assign(taken=day("03-30"), opted_in=True)])
    prepared = night(
        rows.drop(columns=["spend", "city"]), (users, {"time": "taken", "eligible": "opted_in"}), time="at"
    )
    assert prepared.failed == set()
    assert prepared.table("population").eligible.all()
