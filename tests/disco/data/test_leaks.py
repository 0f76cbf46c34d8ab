"""Features recorded after the outcome are found, and honest strong predictors pass."""

import numpy as np
import pandas as pd
import pytest

from disco.data.leaks import leak


@pytest.mark.parametrize(("rows", "rate"), [(20_000, 0.1), (20_000, 0.004), (1_000, 0.3), (5_000, 0.8)])
@pytest.mark.parametrize("no_order", [0, -1, np.nan])
def test_an_orders_amount_is_a_leak_though_some_orders_lack_it(rows, rate, no_order):
    random = np.random.default_rng(0)
    converted = pd.Series(random.random(rows) < rate)
    amount = pd.Series(random.lognormal(3, 1, rows)).where(converted, no_order)
    for lacking in (0, np.nan):
        assert leak(amount.mask(converted & (random.random(rows) < 0.1), lacking), converted)


def test_a_payment_method_gives_revenue_away():
    random = np.random.default_rng(0)
    revenue = pd.Series(random.lognormal(3, 1, 5_000) * (random.random(5_000) < 0.2))
    method = pd.Series(random.choice(["card", "cash", None], 5_000)).where(revenue > 0, "none")
    assert "have an outcome other than 0" in leak(method, revenue)


@pytest.mark.parametrize("zeros", [1, 2, 5, 30, 66])
def test_a_few_zeros_in_the_outcome_make_no_feature_a_leak(zeros):
    random = np.random.default_rng(zeros)
    outcome = pd.Series(random.lognormal(3, 0.5, 10_000) * (np.arange(10_000) >= zeros))
    features = random.random(10_000), random.integers(18, 80, 10_000), random.choice([*"abc"], 10_000)
    assert not any(leak(pd.Series(feature), outcome) for feature in features)


@pytest.mark.parametrize("rows", [300, 20_000])
def test_honest_strong_predictors_pass(rows):
    random = np.random.default_rng(0)
    active = random.random(rows) < 0.6
    habit = np.where(random.random(rows) < 0.3, 0.9, random.beta(1, 60, rows))
    spend = active * random.lognormal(3, 1, rows)
    pairs = {
        "last week's retention": (active, random.random(rows) < np.where(active, 0.96, 0.05)),
        "last month's spend": (spend, spend * random.lognormal(0, 0.3, rows) * (random.random(rows) < 0.93)),
        "a heavy user's habit": (random.binomial(30, habit), random.binomial(7, habit) > 0),
        "dormant users never buy": (~active, active & (random.random(rows) < 0.3)),
        "nearly all renew": (active, random.random(rows) < np.where(active, 0.995, 0.9)),
    }
    assert [name for name, pair in pairs.items() if leak(*map(pd.Series, pair))] == []
