"""The mean uplift agrees with the experiment's own difference in means, whatever the outcome's shape."""

import numpy as np
import pytest


def assert_agrees(uplift, frame, errors=2.5):
    arms = frame.groupby("t")["y"]
    difference, error = arms.mean().diff().iloc[-1], np.hypot(*arms.sem())
    assert difference > 4 * error
    assert uplift.mean() == pytest.approx(difference, abs=errors * error)


def test_a_rare_dear_plan_counts_in_full(fit, users, random):
    frame = users(60_000)
    dear = random.random(len(frame)) < 0.005 + 0.02 * frame["t"]
    frame["y"] = (random.random(len(frame)) < 0.3) * np.where(dear, 100.0, 10.0)
    assert_agrees(fit(frame).uplift(frame)[1], frame)


def test_a_dear_plan_that_only_one_segment_takes_up_is_credited_to_that_segment(fit, users, random):
    frame = users(60_000)
    keen = frame["x1"] > 0.5
    dear = random.random(len(frame)) < 0.005 + 0.06 * frame["t"] * keen
    frame["y"] = (random.random(len(frame)) < 0.3) * np.where(dear, 100.0, 10.0)
    uplift = fit(frame).uplift(frame)[1]
    assert uplift[keen].mean() == pytest.approx(0.3 * 0.06 * 90, rel=0.35)
    assert abs(uplift[~keen].mean()) < 0.3


@pytest.mark.parametrize("buyers", [0.3, 1])
def test_flagged_vips_who_gain_most_come_first(fit, users, random, buyers):
    frame = users(40_000).assign(x3=random.random(40_000) < 0.01)
    usual = np.where(frame["x3"], 1_000, 10) + frame["t"] * np.where(frame["x3"], 500, 1)
    frame["y"] = usual * (random.random(len(frame)) < buyers) / buyers * random.gamma(25, 1 / 25, len(frame))
    uplift = fit(frame).uplift(frame)[1]
    assert uplift[frame["x3"]].min() > uplift[~frame["x3"]].max()
    vips = frame[frame["x3"]].groupby("t")["y"]
    assert uplift[frame["x3"]].mean() == pytest.approx(vips.mean().diff()[1], abs=3 * np.hypot(*vips.sem()))
    assert uplift[~frame["x3"]].mean() == pytest.approx(1, abs=0.7)


def test_rare_large_losses_count_in_full(fit, users, random):
    frame = users(100_000)
    fraud = random.random(len(frame)) < 0.0012 * (1 - frame["t"])
    frame["y"] = frame["x1"] + random.normal(size=len(frame)) - 500 * fraud
    assert_agrees(fit(frame).uplift(frame)[1], frame)


def test_an_offer_that_widens_orders_but_lowers_their_mean_is_seen_to_do_harm(fit, users, random):
    frame = users(40_000).assign(x3=random.random(40_000) < 0.5)
    order = np.where(frame["t"] * frame["x3"], random.choice([2, 60], 40_000), random.normal(40, 2, 40_000))
    frame["y"] = (random.random(len(frame)) < 0.4) * order
    uplift = fit(frame).uplift(frame)[1]
    assert uplift.groupby(frame["x3"]).mean().tolist() == pytest.approx([0, -0.4 * 9], abs=1.1)


def test_what_vips_gain_is_not_credited_to_everyone_else(fit, users, random):
    frame = users(40_000).assign(x3=random.random(40_000) < 0.01)
    spend = random.lognormal(2, 0.5, len(frame)) * np.where(frame["x3"], 100, 1)
    frame["y"] = spend + frame["t"] * np.where(frame["x3"], 500, -1)
    uplift = fit(frame).uplift(frame)[1].groupby(frame["x3"]).mean()
    assert uplift[True] == pytest.approx(500, abs=170)
    assert uplift[False] == pytest.approx(-1, abs=0.7)
