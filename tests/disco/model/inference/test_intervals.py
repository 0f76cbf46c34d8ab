"""Intervals hold the true uplift, and are no wider than the data makes them."""

import numpy as np
import pytest

from disco import DiscoModel
from disco.errors import ConfigError
from disco.model.published import nightly_columns


def held(interval, truth):
    truth = truth[interval.low.columns]
    return ((interval.low <= truth) & (truth <= interval.high)).mean(axis=None)


def width(interval):
    return interval.high - interval.low


@pytest.mark.parametrize("name", ["retention", "revenue"])
def test_intervals_hold_the_truth_without_being_idly_wide(name, request):
    world, model = request.getfixturevalue(name)
    interval, uplift = model.uplift_interval(world.frame), model.uplift(world.frame)
    assert ((interval.low < uplift) & (uplift < interval.high)).all(axis=None)
    assert held(interval, world.uplift) > 0.85
    assert held(model.uplift_interval(world.frame, level=0.1), world.uplift) < 0.5


def test_intervals_narrow_with_rows_and_hold_differences_that_were_shrunk_away(fit, users, random):
    widths = []
    for count in (1_000, 16_000):
        frame = users(count)
        truth = (0.5 + 0.03 * frame[["x1"]]).set_axis([1], axis=1)
        frame["y"] = frame["t"] * truth[1] + random.normal(size=count)
        interval = fit(frame, max_steps=30).uplift_interval(frame)
        assert held(interval, truth) > 0.9
        widths.append(width(interval)[1].mean())
    assert 2 < widths[0] / widths[1] < 6


def test_a_rare_or_new_level_gets_a_wider_interval(fit, users, random):
    frame = users(6_000).assign(x3=np.minimum(random.geometric(0.1, 6_000), 40))
    frame["y"] = frame["t"] * random.normal(size=41)[frame["x3"]] + random.normal(size=len(frame))
    model = fit(frame, max_steps=30, categorical=["x3"])
    common, rare, new = width(model.uplift_interval(frame.head(3).assign(x3=[1, 35, 99])))[1]
    assert 1.5 * common < rare < new


@pytest.mark.parametrize("gain", [20, 150])
def test_a_few_large_and_noisy_spenders_get_intervals_as_wide_as_their_noise(fit, users, random, gain):
    frame = users(10_000).assign(x3=random.random(10_000) < 0.02)
    expected = np.where(frame["x3"], 400 + gain * frame["t"], 20 + 2 * frame["t"])
    frame["y"] = expected * random.gamma(6, 1 / 6, len(frame))
    widths = width(fit(frame).uplift_interval(frame))[1]
    of_difference = 2 * 1.96 * np.hypot(*frame[frame["x3"]].groupby("t")["y"].sem())
    assert 0.7 < widths[frame["x3"]].mean() / of_difference < 4
    assert widths[~frame["x3"]].mean() < of_difference / 5


def test_the_published_ends_are_the_saved_models(retention, tmp_path):
    world, model = retention
    model.save(tmp_path)
    users = world.frame.head(500)
    published, interval = (
        nightly_columns(DiscoModel.load(tmp_path), users, None, 0),
        model.uplift_interval(users),
    )
    assert np.allclose(published["low_uplift_large"], interval.low["large"])
    assert np.allclose(published["high_uplift_large"], interval.high["large"])


def test_a_level_is_a_probability(retention):
    world, model = retention
    with pytest.raises(ConfigError, match="between 0 and 1"):
        model.uplift_interval(world.frame, level=95)
