"""A change over time is not taken for an effect."""

import numpy as np
import pandas as pd
import pytest

from disco.errors import DataError


def log(random, users, days, shares, baseline, effects=(0, 0, 0)):
    """`shares(day)` gives the arms' chances, and `baseline(rows)` the rate without an offer."""
    frame = users(40_000).assign(day=random.integers(days, size=40_000))
    chances = np.array([shares(day) for day in range(days)])[frame["day"]]
    frame["t"] = (random.random((len(frame), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    frame["p"] = chances[frame.index, frame["t"]]
    frame["y"] = random.random(len(frame)) < baseline(frame) + np.take(effects, frame["t"])
    return frame.assign(at=pd.Timestamp("2024-01-01") + pd.to_timedelta(frame["day"], "D"))


@pytest.mark.parametrize(
    ("days", "shares", "baseline"),
    [
        (14, lambda day: (0.9, 0.1) if day < 7 else (0.5, 0.5), lambda rows: 0.2 + 0.1 * (rows["day"] >= 7)),
        (720, lambda day: (1, 0) if day < 360 else (0.5, 0.5), lambda rows: 0.15 + 0.25 * rows["day"] / 720),
        (30, lambda day: (0.5, 0.5) if day < 10 else (0, 1), lambda rows: 0.2 + 0.2 * (rows["day"] >= 10)),
    ],
    ids=["ramp-up", "late start", "full roll-out"],
)
def test_no_effect_is_invented(fit, users, random, days, shares, baseline):
    frame = log(random, users, days, shares, baseline)
    assert frame.groupby("t")["y"].mean().diff()[1] > 0.035
    assert fit(frame, time="at").uplift(frame)[1].abs().mean() < 0.02


@pytest.mark.parametrize("propensity", [None, "p"])
def test_an_offer_launched_in_a_busy_season_meets_that_seasons_control(fit, users, random, propensity):
    frame = log(
        random,
        users,
        20,
        lambda day: (0.5, 0.5, 0) if day < 10 else (0.4, 0.3, 0.3),
        lambda rows: 0.25 + 0.25 * (rows["day"] >= 10),
        effects=(0, 0.1, 0.02),
    )
    uplift = fit(frame, time="at", propensity=propensity).uplift(frame)
    assert uplift.mean().tolist() == pytest.approx([0.1, 0.02], abs=0.025)


def test_a_season_that_suits_one_segment_is_not_that_segments_response(fit, users, random):
    frame = log(
        random,
        users,
        40,
        lambda day: (1, 0) if day < 30 else (0.5, 0.5),
        lambda rows: 0.2 + 0.3 * (rows["day"] >= 30) * (rows["x1"] > 0),
    )
    uplift = fit(frame, time="at").uplift(frame)[1]
    assert uplift.groupby(frame["x1"] > 0).mean().abs().max() < 0.04


def test_doses_that_rose_with_the_season_have_no_effect(fit, users, random):
    frame = users(20_000).assign(day=random.integers(20, size=20_000))
    late = frame["day"] >= 10
    frame["t"] = (random.random(len(frame)) < 0.2 + 0.6 * late) * random.uniform(1, 10, len(frame))
    frame["y"] = late + random.normal(size=len(frame))
    assert fit(frame, time="day", offers={"large": 8}).uplift(frame)["large"].abs().mean() < 0.1


def test_before_and_after_is_refused(fit, users, random):
    frame = log(random, users, 20, lambda day: (1, 0) if day < 10 else (0, 1), lambda rows: 0.3)
    with pytest.raises(DataError, match="'1' never ran side by side with the control"):
        fit(frame, time="at")


def test_a_dose_that_creeps_up_with_the_season_has_no_effect(fit, users, random):
    frame = users(30_000).assign(day=random.integers(60, size=30_000))
    frame["t"] = (random.random(len(frame)) < 0.7) * (1 + frame["day"] / 10 + 3 * random.random(len(frame)))
    frame["y"] = frame["day"] / 2 + 8 * random.normal(size=len(frame))
    assert fit(frame, time="day", offers={"small": 3, "large": 8}).uplift(frame).mean().abs().max() < 0.7
