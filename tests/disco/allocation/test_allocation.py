from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy import optimize, sparse

from disco.allocation import plan
from disco.config.decisions import Budget
from disco.data.profile import Treatment
from disco.errors import ConfigError, DiscoError
from tests.disco.evaluation.world import ARMS, TONIGHT, allocated, config_with, people, scores_of, truth

COST = {"small": 2, "large": 5}


def rates(users, seed=0):
    rng = np.random.default_rng(seed)
    return (truth(people(rng, users)) + rng.normal(0, 0.03, (users, 3))).clip(0, 1)


def lp_optimum(gains, costs, total):
    users, offers = gains.shape
    one_each = sparse.kron(sparse.eye(users), np.ones((1, offers)))
    limits = sparse.vstack([one_each, costs.reshape(1, -1)])
    return -optimize.linprog(-gains.ravel(), limits, [*np.ones(users), total]).fun


@pytest.mark.parametrize("paid", [(), ("large",)])
@pytest.mark.parametrize("total", [501, 4_000, 10**6])
@pytest.mark.parametrize("cells", [plan.SAMPLE_CELLS, 1_500])
def test_the_gain_is_within_a_thousandth_of_the_lp_optimum(total, paid, cells, monkeypatch):
    monkeypatch.setattr(plan, "SAMPLE_CELLS", cells)  # a small sample takes the path of a large population
    outcomes = rates(4_000)
    costs = np.stack([np.full(4_000, 2), 5 * (outcomes[:, 2] if paid else np.ones(4_000))], axis=1)
    best = lp_optimum(outcomes[:, 1:] - outcomes[:, :1], costs, total)
    config = config_with(total=total, cost=COST, paid_on_outcome=paid, explore=0)
    assignments, summary = allocated(scores_of(outcomes), config, batches=3)
    print(f"{1 - summary.gain / best:.4%} below the optimum")
    assert 0.999 * best <= assignments["expected_gain"].sum() <= best * (1 + 1e-9)
    assert assignments["expected_cost"].sum() <= total
    assert summary.spend == pytest.approx(assignments["expected_cost"].sum())


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    users=st.integers(2, 300),
    total=st.floats(0, 500),
    prices=st.tuples(*[st.sampled_from([0, 1e-3, 0.1, 1, 2.5, 40])] * 2),
    explore=st.sampled_from([0, 0.05, 0.5, 1]),
    paid=st.sampled_from([(), ("small",), ("small", "large")]),
    digits=st.sampled_from([1, 9]),
)
def test_any_budget_holds_and_any_order_gives_the_same_arms(users, total, prices, explore, paid, digits):
    cost = dict(zip(ARMS[1:], prices, strict=True))
    config = config_with(total=total, cost=cost, explore=explore, paid_on_outcome=paid)
    scores = scores_of(rates(users).round(digits))
    assignments, _ = allocated(scores, config)
    assert assignments["expected_cost"].sum() <= total
    assert assignments["propensity"].between(0, 1, inclusive="right").all()
    assert (assignments.query("not explored and arm != 'none'")["expected_gain"] > 0).all()
    again, _ = allocated(scores.take(np.arange(users)[::-1]), config, batches=2)
    assert again[::-1].reset_index(drop=True).equals(assignments)


def test_an_offer_with_no_comparison_is_given_only_by_exploration():
    comparable = np.arange(6_000) % 2 == 0
    scores = scores_of(np.tile([0.1, 0.2, 0.9], (6_000, 1)), comparable_large=comparable)
    assignments, _ = allocated(scores, config_with(total=10**6, cost=COST, explore=0.3), batches=2)
    chosen = ~assignments["explored"] & (assignments["reason"] != "held back")
    assert (assignments["arm"] == np.where(comparable, "large", "small"))[chosen].all()
    drawn = assignments[~comparable].query("arm == 'large'")
    assert drawn["propensity"].to_numpy() == pytest.approx(len(drawn) / 3_000, abs=0.02)
    assert drawn["expected_gain"].unique() == pytest.approx([0.8])


def test_a_coupon_paid_on_use_goes_first_to_those_who_seldom_buy():
    outcomes = np.repeat([[0.5, 0.52], [0.02, 0.04]], 100, axis=0)
    treatment, scores = Treatment(columns=("coupon",), arms=ARMS[:2]), scores_of(outcomes, arms=ARMS[:2])

    def given_for(total):
        config = config_with(total=total, cost={"small": 5}, paid_on_outcome=["small"], explore=0)
        return allocated(scores, config, treatment)[0]

    everyone = given_for(1_000)
    assert list((everyone["expected_cost"] / everyone["expected_gain"])[[0, 199]]) == pytest.approx([130, 10])
    assert list(given_for(21)["arm"]) == ["none"] * 100 + ["small"] * 100


@pytest.mark.parametrize("ids", [np.arange(200_000) + 2**60, np.char.mod("%07d", np.arange(200_000))])
def test_equal_scores_at_the_edge_are_split_by_id_the_same_on_every_run(ids):
    baseline = np.random.default_rng(0).random((200_000, 1), np.float32) / 2
    scores = scores_of(baseline + np.float32([0, 0.05, 0]), ids)  # equal but for rounding
    config = config_with(total=2_000, cost=COST, explore=0)
    first, summary = allocated(scores, config)
    assert summary.arms["small"].users == 1_000
    assert list(first["user_id"]) == list(ids)

    other_rounding = scores_of(baseline[::-1] + np.float32([0, 0.05, 0]), ids)
    shuffled = other_rounding.take(np.random.default_rng(1).permutation(200_000))
    second, _ = allocated(shuffled, config, as_of=TONIGHT + timedelta(1), batches=3)
    assert set(second.query("arm == 'small'")["user_id"]) == set(first.query("arm == 'small'")["user_id"])


def test_money_that_buys_nothing_stays_unspent():
    outcomes = [[0.5, 0.6, 0.6], [0.5, 0.5, 0.4], [0.5, 0.3, 0.7]]
    assignments, summary = allocated(scores_of(outcomes), config_with(total=100, cost=COST, explore=0))
    assert list(assignments["arm"]) == ["small", "none", "large"]
    assert summary.spend == 7


@pytest.mark.parametrize("explore", [0, 0.05])
@pytest.mark.parametrize("large_gains", [0.001, 0.9])
def test_an_offer_dearer_than_the_budget_does_not_block_a_cheap_one(large_gains, explore):
    config = config_with(total=100, cost={"small": 2, "large": 101}, explore=explore)
    assignments, summary = allocated(scores_of([[0, 0.01, large_gains]] * 1_000), config)
    assert assignments["arm"].value_counts().to_dict() == {"none": 950, "small": 50}
    assert summary.unscored == ()
    listed = {0.025 + 0.95 * 0.9, 0.025 + 0.95 * 0.1} if explore else set()
    assert set(assignments["propensity"].round(9)) - {0.5, 1} == {round(each, 9) for each in listed}


@pytest.mark.parametrize("cells", [plan.SAMPLE_CELLS, 1_500])
def test_what_a_dear_step_leaves_over_buys_the_best_cheap_offers(cells, monkeypatch):
    monkeypatch.setattr(plan, "SAMPLE_CELLS", cells)
    # The first users' hulls skip `small`. The others' have nothing else, and it gains them little.
    outcomes = np.repeat([[0, 0.01, 0.9], [0, 0.001, 0]], 2_000, axis=0)
    config = config_with(total=500 * 101 + 100, cost={"small": 2, "large": 101}, explore=0)
    assignments, _ = allocated(scores_of(outcomes), config, batches=3)
    assert assignments["arm"][:2_000].value_counts().to_dict() == {"none": 1_450, "large": 500, "small": 50}
    assert set(assignments["arm"][2_000:]) == {"none"}


def test_each_smaller_remainder_buys_the_next_cheaper_offer():
    arms = ("none", "small", "medium", "large")
    config = config_with(total=1_950, cost={"small": 2, "medium": 100, "large": 1_000}, explore=0)
    scores = scores_of([[0, 0.0001, 0.05, 0.9]] * 100, arms=arms)
    _, summary = allocated(scores, config, Treatment(columns=("coupon",), arms=arms))
    assert [given.users for given in summary.arms.values()] == [65, 25, 9, 1]


def test_a_withheld_list_only_explores_and_its_propensities_are_true():
    scores, config = scores_of(rates(20_000)), config_with(total=20_000, cost=COST, explore=0.3)
    assignments, summary = allocated(scores, config, explore_only=True)
    assert set(assignments.query("not explored")["arm"]) == {"none"}
    assert summary.spend == summary.explored.spend > 0
    assert summary.spend == pytest.approx(0.3 * 20_000, rel=0.1)
    assert assignments.query("not explored")[["reason", "propensity"]].drop_duplicates().values.tolist() == [
        ["on hold", 1]
    ]
    for _, rows in assignments.query("explored").groupby("arm"):
        assert rows["propensity"].to_numpy() == pytest.approx(len(rows) / summary.explored.users, abs=0.04)


def test_a_free_offer_needs_no_budget():
    config = config_with(total=0, cost={"small": 0, "large": 5})
    assignments, _ = allocated(scores_of([[0.1, 0.2, 0.9], [0.1, 0.05, 0.9]]), config)
    assert list(assignments["arm"]) == ["small", "none"]


def test_ineligible_users_get_the_control_for_certain():
    eligible = pa.array([True, False, None] * 300)
    config = config_with(total=10**4, cost=COST, explore=0.5)
    assignments, summary = allocated(scores_of(rates(900), eligible=eligible), config)
    others = assignments[np.arange(900) % 3 > 0]
    assert others[["arm", "propensity", "explored"]].drop_duplicates().values.tolist() == [["none", 1, False]]
    assert (summary.users, summary.eligible) == (900, 300)


def test_a_withdrawn_offer_is_not_given():
    config = config_with(total=10**4, cost=COST, withdrawn=["large"], explore=0.5)
    assignments, summary = allocated(scores_of(rates(500)), config)
    assert set(assignments["arm"]) == {"none", "small"}
    assert summary.unscored == ()


def test_doses_are_written_out_and_an_offer_scored_at_another_dose_is_only_explored():
    arms = ("control", "small", "large")
    treatment = Treatment(columns=("discount", "minimum"), arms=arms, offers=((0, 0), (2, 10), (5, 30)))
    config = config_with({"small": (2, 10), "large": (6, 30)}, total=300, cost=COST)
    assignments, summary = allocated(scores_of(rates(500), arms=arms), config, treatment)
    given = assignments[["arm", "discount", "minimum"]].drop_duplicates().sort_values("arm")
    assert given.values.tolist() == [["control", 0, 0], ["large", 6, 30], ["small", 2, 10]]
    assert assignments.query("arm == 'large'")["explored"].all()
    assert summary.unscored == ("large",)


def test_scores_that_are_not_finite_are_refused_and_counted():
    outcomes = rates(50)
    outcomes[[1, 40], 2] = np.nan
    with pytest.raises(DiscoError, match="of 2 users"):
        allocated(scores_of(outcomes), config_with(total=10, cost=COST), batches=2)


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ({"cost": {"small": 2}}, r"no cost for \['large'\]"),
        ({"cost": {"smal": 2, "large": 5}}, r"names \['smal'\]"),
        ({"cost": COST | {"Small": 2}}, r"names \['Small'\]"),
        ({"cost": COST | {"none": 1}}, "control"),
        ({"cost": COST, "paid_on_outcome": ["small"]}, "outcome of 0 or 1"),
    ],
)
def test_a_budget_that_does_not_fit_the_data_is_refused(budget, message):
    with pytest.raises(ConfigError, match=message):
        Budget(total=1, **budget).check(ARMS, binary_outcome=False)


@pytest.mark.parametrize("cost", [COST, COST | {"apology": 9}])
def test_an_offer_that_cannot_be_scored_may_have_a_cost_and_needs_none(cost):
    Budget(total=1, cost=cost).check(ARMS, binary_outcome=True)


def test_once_the_nights_run_an_offer_without_a_cost_is_withdrawn_unless_it_was_misspelt():
    Budget(total=1, cost={"small": 2, "gift": 4}).check(ARMS, binary_outcome=True, running=True)
    with pytest.raises(ConfigError, match=r"names \['larg'\]"):
        Budget(total=1, cost={"small": 2, "larg": 5}).check(ARMS, binary_outcome=True, running=True)


@pytest.mark.parametrize("budget", [{"cost": {"small": -1}}, {"cost": COST, "paid_on_outcome": ["other"]}])
def test_a_budget_that_makes_no_sense_is_refused(budget):
    with pytest.raises(ValidationError):
        Budget(total=1, **budget)
