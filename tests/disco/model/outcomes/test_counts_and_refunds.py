import numpy as np
import pytest
import torch
from scipy import stats

from disco import DiscoModel
from disco.data.profile import describe_outcome
from disco.model.outcomes import choose_family
from disco.model.outcomes.count import Count
from disco.model.outcomes.family import Forecast


@pytest.mark.parametrize(
    ("draw", "kind"),
    [
        (lambda random, n: random.poisson(0.3, n), "count"),
        (lambda random, n: random.negative_binomial(2, 0.2, n), "count"),
        (lambda random, n: random.integers(1, 6, n), "continuous"),
        (lambda random, n: random.choice([0, 0, 0, 5, 12, 49], n), "revenue"),
        (lambda random, n: (random.random(n) < 0.2) * random.lognormal(2.5, 0.4, n).round(), "revenue"),
        (
            lambda random, n: random.choice([0, 1, -1], n, p=[0.7, 0.28, 0.02]) * random.gamma(2, 9, n),
            "revenue",
        ),
        (lambda random, n: (random.random(n) < 0.3) * random.normal(size=n), "continuous"),
    ],
    ids=["orders", "visits", "rating", "prices", "whole dollars", "refunds", "gains and losses"],
)
def test_the_family_suits_the_outcome(random, draw, kind):
    y = draw(random, 5_000).astype(float)
    assert choose_family(describe_outcome("y", y, y, binary=False, zeros=np.mean(y == 0))).kind == kind


def test_a_counts_quantiles_are_the_negative_binomials():
    mean, levels = torch.tensor([[0.2], [3.0], [25.0]]), np.array([0.01, 0.3, 0.5, 0.9, 0.999])
    forecast = Forecast(mean, torch.full_like(mean, 0.25), torch.ones_like(mean))
    found = Count(limits=(0, 200), log_mean=0).outcome(forecast, torch.tensor(stats.norm.ppf(levels)).float())
    assert found.tolist() == stats.nbinom.ppf(levels, 4, 4 / (4 + mean.numpy())).tolist()


def test_counts_are_whole_and_every_layer_agrees(fit, users, random, tmp_path):
    frame = users(8_000)
    rate = np.exp(0.4 * frame["x1"])
    frame["y"] = random.poisson(rate * (1 + 0.5 * frame["t"]))
    fit(frame).save(tmp_path)
    model = DiscoModel.load(tmp_path)
    assert model.findings.outcome_kind == "count"
    assert (model.uplift(frame)[1] - 0.5 * rate).abs().mean() < 0.12
    for whole in (
        model.counterfactual(frame, "sample"),
        model.counterfactual(frame, "mode"),
        model.quantile(frame, 0.9),
    ):
        assert whole.equals(whole.round())
    for reduction in ("expectation", "sample", "all_trait"):
        assert np.allclose(
            model.counterfactual(frame, reduction).mean(), model.intervene(frame).mean(), rtol=0.06
        )
    treated = frame[frame["t"] == 1]
    assert np.allclose(model.counterfactual(treated, "all_trait")[1], treated["y"], atol=1e-3)
    assert np.isfinite(model.counterfactual(frame.head().assign(y=1e6))).all(axis=None)


def test_one_refund_changes_little(revenue):
    world, model = revenue
    frame = world.frame.assign(outcome=lambda rows: rows["outcome"].mask(rows.index == 0, -5))
    refunded = DiscoModel(max_steps=150).fit(frame, **world.roles)
    errors = [
        np.sqrt(((each.uplift(frame) - world.uplift) ** 2).mean(axis=None)) for each in (model, refunded)
    ]
    assert refunded.findings.outcome_kind == "revenue"
    assert errors[1] < 1.15 * errors[0]


def test_refunds_that_an_offer_brings_come_off_its_uplift(fit, users, random):
    frame = users(60_000)
    returns = frame["x1"] > 0.5
    sign = np.where(random.random(len(frame)) < 0.3 * frame["t"] * returns, -1, 1)
    frame["y"] = sign * (random.random(len(frame)) < 0.3) * random.gamma(10, 2, len(frame))
    model = fit(frame)
    assert model.findings.outcome_kind == "revenue"
    assert model.uplift(frame)[1].groupby(returns).mean().tolist() == pytest.approx([0, -3.6], abs=0.6)
