"""The cost and the guardrails, against known truths."""

import numpy as np
import pandas as pd
import pytest

from disco import DiscoModel
from disco.errors import ConfigError, DataError
from disco.model.published import score_columns
from disco.simulate.coupons import FEATURES, simulate_coupons

ROLES = {"features": FEATURES, "treatment": "coupon", "control": "none"}


@pytest.fixture(scope="module")
def world():
    return simulate_coupons(20_000)


@pytest.fixture(scope="module")
def model(world):
    log = world.log.assign(net=world.log["returns"] - 0.3 * (world.log["coupon"] == "ten"))
    log["texted"] = log["coupon"] == "ten"
    sides = {"cost": "cost", "guardrails": ["unsubscribed", "returns", "net", "texted"]}
    return DiscoModel(max_steps=100).fit(log, outcome="ordered", **ROLES, **sides)


def added(truth):
    return truth.sub(truth["none"], axis=0).drop(columns="none")


def test_a_percentage_coupons_cost_is_learned_for_each_user(world, model):
    cost, truth = model.cost(world.log), added(world.cost)
    assert (cost.mean() / truth.mean()).to_numpy() == pytest.approx(1, abs=0.08)
    assert ((cost - truth).std() < 0.3 * truth.std()).all()


def test_each_guardrail_has_its_own_family(world, model):
    assert [side.link for side in model.predictor.spec.sides] == ["log", "logit", "log", "identity", "logit"]
    found, truth = model.guardrail(world.log, "unsubscribed"), added(world.unsubscribed)
    assert ((found - truth).std() < 0.75 * truth.std()).all()
    assert found.mean().to_numpy() == pytest.approx(truth.mean().to_numpy(), abs=0.015)
    np.testing.assert_allclose(model.guardrail(world.log, "texted").mean(), [1, 0], atol=0.005)
    returns = 0.2 * added(world.ordered).mean()
    assert model.guardrail(world.log, "returns").mean().to_numpy() == pytest.approx(
        returns.to_numpy(), abs=0.012
    )
    assert model.guardrail(world.log, "net")["ten"].mean() == pytest.approx(returns["ten"] - 0.3, abs=0.02)


def test_they_are_saved_and_published_with_the_model(world, model, tmp_path):
    model.save(tmp_path)
    scores = score_columns(DiscoModel.load(tmp_path), world.log)
    assert not scores["cost_none"].any()
    np.testing.assert_allclose(scores["cost_ten"], model.cost(world.log)["ten"], rtol=1e-5)
    assert {"guardrail_unsubscribed_none", "guardrail_net_twenty"} <= scores.keys()


def test_a_fixed_price_stays_exact_beside_one_that_varies_and_a_late_offer_is_not_blamed_for_a_trend(
    fit, users, random
):
    frame = users(12_000).assign(day=np.arange(12_000) // 600)
    frame["t"] = np.where(frame["day"] < 10, frame["t"], random.integers(3, size=12_000))
    frame["y"] = 1.0 * (random.random(12_000) < 0.4)
    frame["paid"] = np.select(
        [frame["t"] == 1, frame["t"] == 2], [2, frame["y"] * np.exp(frame["x1"] / 2)], np.nan
    )
    frame["complaints"] = random.poisson(np.where(frame["day"] < 10, 0.2, 1.0))
    model = fit(frame, max_steps=50, time="day", cost="paid", guardrails=["complaints"])
    cost = model.cost(frame)
    np.testing.assert_allclose(cost[1], 2, rtol=1e-5)
    assert cost[2].corr(np.exp(frame["x1"] / 2)) > 0.95
    assert model.guardrail(frame, "complaints").mean().abs().max() < 0.1


@pytest.mark.parametrize(
    ("cost", "error", "message"),
    [
        (lambda log: -log["cost"], DataError, "often negative"),
        (lambda log: 0, DataError, "0 in every row"),
        (lambda log: log["cost"].replace(0, np.nan), DataError, "write 0 for none"),
        (None, ConfigError, "cannot have another role"),
    ],
)
def test_a_cost_that_would_mislead_is_refused(world, cost, error, message):
    log = world.log.assign(cost=cost) if cost else world.log
    with pytest.raises(error, match=message):
        DiscoModel().fit(log, outcome="ordered", cost="cost" if cost else "basket", **ROLES)


def test_a_fit_of_the_complement_is_the_mirror_image():
    log = simulate_coupons(4_000).log
    kept, lost = (
        DiscoModel(max_steps=100).fit(log.assign(y=y), outcome="y", **ROLES).uplift(log)
        for y in (log["ordered"], 1 - log["ordered"])
    )
    pd.testing.assert_frame_equal(kept, -lost, atol=1e-3)
