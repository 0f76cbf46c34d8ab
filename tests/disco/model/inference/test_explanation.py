"""`explain` gives Shapley values."""

import numpy as np
import pandas as pd
import pytest

from disco.errors import DataError


def test_drivers_come_first_and_a_row_adds_up_to_its_uplift_less_the_mean(retention):
    world, model = retention
    users = world.frame.head(1_000).set_axis(range(5_000, 6_000))
    parts, uplift = model.explain(users, "delivery"), model.uplift(users)["delivery"]
    assert list(parts) == world.features
    pd.testing.assert_series_equal(parts.sum(axis=1), uplift - uplift.mean(), atol=1e-5, check_names=False)
    sizes = parts.abs().mean()
    assert sizes.idxmax() == "distance"
    assert sizes.filter(regex="clicks|minutes|flag|language|referrer").sum() < 0.15 * sizes.sum()


def test_a_product_is_shared_equally_and_the_baseline_gets_nothing(fit, users, random):
    frame = users(4_000).assign(x3=random.normal(size=4_000), x4=random.normal(size=4_000))
    product = frame["x1"] * frame["x2"]
    frame["y"] = 2 * frame["x4"] + frame["t"] * (product + frame["x3"]) + 0.3 * random.normal(size=4_000)
    parts = fit(frame, max_steps=60).explain(frame, 1)
    exact = pd.DataFrame({"x1": product / 2, "x2": product / 2, "x3": frame["x3"], "x4": 0})
    assert ((parts - exact).abs().mean() < [0.2, 0.2, 0.1, 0.1]).all()


def test_one_user_is_explained_among_others(retention):
    world, model = retention
    users = world.frame.head(300)
    alone = model.explain(users[7:8], "large", among=users)
    assert np.allclose(alone, model.explain(users, "large")[7:8], atol=1e-5)
    with pytest.warns(UserWarning, match="`among`"):
        model.explain(users[7:8], "large")
    assert model.explain(users[:0], "large").shape == (0, len(world.features))
    with pytest.raises(DataError, match="never trained on 'none' as an offer"):
        model.explain(users, "none")
