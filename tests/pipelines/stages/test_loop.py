"""Four nights that are fed by their own lists, with a launch, a withdrawal and a log that lags."""

import shutil
from datetime import timedelta

import pandas as pd
import pytest

from disco.simulate.platform import simulate_platform
from disco_pipelines.cli.demo import write_demo
from tests.pipelines.driving import LAST_NIGHT, Project, stages_in

pytestmark = pytest.mark.slow

USERS, WINDOW = 12_000, 2
NIGHTS = [LAST_NIGHT + timedelta(days) for days in (0, 1, 2, 4)]  # one night is missed
BUDGETS = [
    "cost = { small = 2, large = 5 }",
    'cost = { small = 2, large = 5, "free delivery" = 3 }',
    'cost = { large = 5, "free delivery" = 3 }\nwithdrawn = ["small"]',
    'cost = { large = 5, "free delivery" = 3 }\nwithdrawn = ["small"]',
]


def test_nobody_is_treated_inside_an_open_window_and_the_ledger_measures_the_lists(tmp_path):
    project = Project(write_demo(tmp_path, LAST_NIGHT, USERS), tmp_path)
    platform = simulate_platform(LAST_NIGHT, USERS)
    settings = project.config.read_text().partition("[budget]")[0].replace("days = 7", f"days = {WINDOW}")
    log, lists = [platform.exposures.query("coupon != 'free delivery'")], {}
    for night, budget in zip(NIGHTS, BUDGETS, strict=True):
        project.config.write_text(f"{settings}[budget]\ntotal = 6000\n{budget}")
        arrived = pd.concat(rows for rows in log if rows["assigned_at"].max() < night - timedelta(1))
        arrived.to_parquet(tmp_path / "exposures.parquet")
        if night == NIGHTS[-1]:
            shutil.rmtree(next((tmp_path / "nights").glob(f"{NIGHTS[0]}-*")))
        project.disco("run", as_of=night)

        given = lists[night] = project.table("assignments")
        assert 5_900 < given["expected_cost"].sum() <= 6_000
        for day, earlier in lists.items():
            if 0 < (night - day).days < WINDOW:
                waiting = given[earlier["propensity"] < 1]
                assert set(waiting["reason"]) == {"cooldown", "window open"}
                assert (set(waiting["arm"]), set(waiting["propensity"])) == ({"none"}, {1})
        # Teams may log every row, or only those that were randomised.
        log.append(
            platform.send(
                (given if night == NIGHTS[0] else given.query("propensity < 1")).reset_index(), night
            )
        )

    offers = [set(given["arm"]) - {"none"} for given in lists.values()]
    assert offers == [
        {"small", "large"},
        {"small", "large", "free delivery"},
        *[{"large", "free delivery"}] * 2,
    ]
    assert lists[NIGHTS[1]].query("arm == 'free delivery'")["explored"].all()
    assert "free delivery" in project.latest["arms"]

    ledger, chances = project.latest["ledger"], platform.chances(LAST_NIGHT)
    truth = chances.sub(chances["none"], axis=0).stack()
    assert [entry["as_of"] for entry in ledger] == list(map(str, NIGHTS[:3]))
    for entry, given in zip(ledger, lists.values(), strict=False):
        assert (
            abs(entry["gain"] - truth[given.set_index("arm", append=True).index].sum())
            < 3.5 * entry["standard_error"]
        )
        assert (entry["expected_gain"], entry["expected_spend"]) == pytest.approx(
            tuple(given[["expected_gain", "expected_cost"]].sum())
        )
    assert [entry["spend"] for entry in ledger] == pytest.approx(
        [sent["coupon_cost"].sum() for sent in log[1:4]]
    )
    assert f"3 lists of {NIGHTS[0]} to {NIGHTS[2]} gained" in project.disco("history")

    # A rerun does not block itself, even once its own list is in the log.
    pd.concat(log).to_parquet(tmp_path / "exposures.parquet")
    assert "allocate" in stages_in(project.disco("publish", as_of=NIGHTS[-1]))
    pd.testing.assert_frame_equal(project.table("assignments"), lists[NIGHTS[-1]])
