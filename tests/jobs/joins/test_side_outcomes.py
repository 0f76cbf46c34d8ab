"""The cost, the guardrails and the groups, from columns and from events."""

import numpy as np
import pandas as pd
import pytest

from disco.errors import DataError
from tests.jobs.nights import experiment

BUDGET = {"total": 1, "guardrails": {"Opted out": 5}, "by": "region", "totals": {"North": 1}}


def test_a_cost_is_added_up_from_events_beside_a_guardrail_from_a_column(night):
    rows = experiment(400).assign(**{"Opted out": ["yes", "no"] * 200})
    users = rows[["user_id", "spend", "city"]].assign(region=["North", None] * 200)
    orders = pd.concat(
        rows[["user_id"]].assign(time=rows["at"] + pd.Timedelta(days=days), discount=discount)
        for days, discount in ((1, 2.5), (2, np.nan), (3, 1.0), (8, 100))
    )
    found = night(
        rows.drop(columns=["spend", "city", "retained"]),
        (users, {"static": True}),
        (orders, {"time": "time", "complete": True, "measure": "count"}),
        time="at",
        outcome_window_days=7,
        cost="discount",
        top={"budget": BUDGET},
    )
    exposures = found.by_user("exposures")
    assert set(exposures["side_discount"]) == {3.5}
    assert list(exposures["side_opted_out"]) == [1, 0] * 200
    assert found.by_user("population")["group"].value_counts().to_dict() == {"North": 200}
    assert exposures["group"].notna().sum() == 200
    assert found.preparation.profile.sides == ("discount", "Opted out")


def test_a_blank_cost_is_nothing_only_where_no_offer_was_used(night):
    rows = experiment(400)
    used = (rows["coupon"] == "small") & (rows["retained"] == 1)
    rows["paid"] = rows["spend"].where(used & (rows.index > 20)) * -1
    found = night(rows, cost="paid")
    assert found.failed == {"filled:paid", "cost"}
    assert f"(write 0 for none) in {used[:21].sum()} rows" in found.message("filled:paid")
    assert "often negative" in found.message("cost")


def test_a_cost_that_no_table_has_is_named(night):
    with pytest.raises(DataError, match="'paid'"):
        night(experiment(50), cost="paid")
