"""All limits at once, against SciPy's linear programme."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse

from disco.allocation import plan
from disco.allocation.frames import allocate
from disco.config import Config
from disco.errors import ConfigError, DataError
from tests.disco.evaluation.world import ARMS, allocated, config_with, scores_of

OFFERS = list(ARMS[1:])
CITIES = ["Lyon", "Oslo", "Porto", "Riga"]


class Problem:
    """Limits are drawn as shares of what the list would use without them, so that most of them bind."""

    def __init__(self, seed, users, tied=False, min_return=None):
        rng = np.random.default_rng(seed)
        size = 1 if tied else rng.lognormal(0, 0.7, (users, 1))
        spread = 0 if tied else 1
        self.gains = size * rng.normal([2, 3], spread, (users, 2))
        self.costs = size * np.array([1, 2]) * rng.lognormal(0, 0.4 * spread, (users, 2))
        self.added = {
            "complaints": rng.normal([0.03, 0.01], 0.02 * spread, (users, 2)),
            "returns": rng.normal([0.1, 0.3], 0.1 * spread, (users, 2)).clip(min=0),
        }
        self.city, self.min_return = rng.choice(CITIES, users, p=[0.5, 0.3, 0.15, 0.05]), min_return
        self.total = rng.uniform(0.15, 0.5) * self.costs[:, 1].sum()
        self.totals = {
            city: rng.uniform(0.5, 1.2) * self.total * np.mean(self.city == city) for city in CITIES[1:]
        }
        self.cap = int(rng.uniform(0.02, 0.2) * users)
        self.guardrails = {
            name: rng.uniform(0.1, 0.5) * each[:, 0].sum() for name, each in self.added.items()
        }

    @property
    def limits(self):
        """Pairs of what each offer uses, and the most that all may."""
        pairs = [(self.costs, self.total), (np.tile([0.0, 1], (len(self.costs), 1)), self.cap)]
        pairs += [(self.costs * (self.city == city)[:, None], most) for city, most in self.totals.items()]
        return pairs + [(self.added[name], most) for name, most in self.guardrails.items()]

    @property
    def values(self):
        return self.gains - (self.min_return or 0) * self.costs

    def optimum(self):
        users = len(self.gains)
        rows = [
            sparse.kron(sparse.eye(users), np.ones((1, 2))),
            *(use.reshape(1, -1) for use, _ in self.limits),
        ]
        most = [*np.ones(users), *(most for _, most in self.limits)]
        allowed = (self.values > 0) | (self.min_return is None)
        bounds = np.column_stack([np.zeros(2 * users), allowed.ravel()])
        return -optimize.linprog(-self.values.ravel(), sparse.vstack(rows), most, bounds=bounds).fun

    def in_frames(self):
        def frame(values):
            return pd.DataFrame(values, columns=OFFERS)

        return allocate(
            frame(self.gains),
            cost=frame(self.costs),
            total=self.total,
            min_return=self.min_return,
            max_users={"large": self.cap},
            by=pd.Series(self.city),
            totals=self.totals,
            guardrails={name: (frame(self.added[name]), most) for name, most in self.guardrails.items()},
        )

    def at_night(self, explore, **options):
        config = config_with(total=self.total, cost={"small": 1}, explore=explore).model_dump()
        config["exposures"]["cost"] = "paid"
        config["budget"] |= {"min_return": self.min_return, "max_users": {"large": self.cap}, "by": "city"}
        config["budget"] |= {"totals": self.totals, "guardrails": self.guardrails}
        sides = {"cost": self.costs} | {f"guardrail_{name}": each for name, each in self.added.items()}
        columns = {
            f"{stem}_{arm}": column
            for stem, values in sides.items()
            for arm, column in zip(ARMS, np.pad(values, ((0, 0), (1, 0))).T, strict=True)
        }
        scores = scores_of(np.pad(self.gains, ((0, 0), (1, 0))), group=self.city, **columns)
        return allocated(scores, Config.model_validate(config), **options)

    def check(self, arms):
        """Returns what the list is worth."""
        given = np.column_stack([arms == offer for offer in OFFERS])
        for use, most in self.limits:
            assert use[given].sum() <= most
        return self.values[given].sum()


@settings(derandomize=True, deadline=None, max_examples=12)
@given(
    seed=st.integers(0, 10**6),
    tied=st.booleans(),
    min_return=st.sampled_from([None, 1.2]),
    cells=st.sampled_from([plan.SAMPLE_CELLS, 3_000]),
)
def test_all_limits_hold_and_the_gain_is_within_half_a_percent_of_the_optimum(seed, tied, min_return, cells):
    problem = Problem(seed, 3_000, tied, min_return)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "SAMPLE_CELLS", cells)  # a small sample takes the path of a large population
        worth, best = problem.check(problem.in_frames()), problem.optimum()
    assert 0.995 * best <= worth <= best * (1 + 1e-9)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    seed=st.integers(0, 10**6),
    users=st.integers(40, 600),
    tied=st.booleans(),
    explore=st.sampled_from([0.05, 0.5, 1]),
    on_hold=st.booleans(),
)
def test_exploration_counts_within_every_limit(seed, users, tied, explore, on_hold):
    problem = Problem(seed, users, tied)
    assignments, summary = problem.at_night(explore, batches=3, explore_only=on_hold)
    problem.check(assignments["arm"])
    assert assignments["propensity"].between(0, 1, inclusive="right").all()
    assert all(limit.used <= limit.amount * (1 + 1e-12) for limit in summary.limits)


def test_frames_give_the_nights_own_list():
    problem = Problem(0, 2_000, min_return=1.1)
    assignments, _ = problem.at_night(explore=0, batches=2)
    assert list(problem.in_frames().fillna("none")) == list(assignments["arm"])


def test_a_limits_price_is_what_one_more_unit_of_it_buys():
    problem = Problem(3, 4_000)
    _, summary = problem.at_night(explore=0)
    binding = {limit.key: limit for limit in summary.limits if limit.binds}
    assert all(limit.used == pytest.approx(limit.amount, rel=0.05) for limit in binding.values())
    before = problem.optimum()
    problem.total += 10
    assert (problem.optimum() - before) / 10 == pytest.approx(binding["total"].price, rel=0.1)


def test_min_return_holds_for_an_upgrade_too_and_leaves_money_unspent():
    scores = scores_of([[0, 10, 10.5], [0, 10, 20], [0, 2, 6]])
    config = config_with(total=100, cost={"small": 2, "large": 5}, min_return=1.5, explore=0)
    assignments, summary = allocated(scores, config)
    assert list(assignments["arm"]) == ["small", "large", "none"]
    assert assignments["reason"][2] == "min_return"
    assert (summary.spend, summary.marginal_return) == (7, 1.5)


def test_a_user_who_got_nothing_is_told_which_limit_decided():
    gains = np.column_stack([np.zeros(200), np.linspace(1, 2, 200), np.zeros(200)])
    limits = {"by": "city", "totals": {"lyon ": 20}, "cost": {"small": 2, "large": 5}, "explore": 0}
    scores = scores_of(gains, group=["Lyon", "Oslo"] * 100)
    assignments, _ = allocated(scores, config_with(total=1_000, max_users={"small": 60}, **limits))
    assert assignments.query("arm == 'small'")["group"].value_counts().to_dict() == {"Oslo": 50, "Lyon": 10}
    reasons = assignments.dropna(subset="reason").groupby("group")["reason"].agg(set).to_dict()
    assert reasons == {"Lyon": {"group total", "max_users"}, "Oslo": {"max_users"}}


def test_a_total_that_cannot_pay_for_one_offer_is_the_reason_though_it_has_no_price():
    gains = np.column_stack([np.zeros(200), np.linspace(1, 2, 200), np.zeros(200)])
    limits = {"by": "city", "totals": {"Lyon": 0}, "cost": {"small": 2, "large": 5}, "explore": 0}
    scores = scores_of(gains, group=["Lyon", "Oslo"] * 100)
    assignments, _ = allocated(scores, config_with(total=1_000, max_users={"small": 50}, **limits))
    assert set(assignments.tail(80).query("group == 'Lyon'")["reason"]) == {"group total"}


def test_a_group_with_no_money_does_not_stop_exploration_elsewhere():
    scores = scores_of(np.zeros((4_000, 3)), group=["Lyon", "Oslo"] * 2_000)
    config = config_with(total=10**5, cost={"small": 2, "large": 2}, by="city", totals={"Lyon": 0})
    assignments, _ = allocated(scores, config)
    offers = (assignments["arm"] != "none").groupby(assignments["group"]).sum()
    assert offers["Lyon"] == 0 < 30 < offers["Oslo"]


def test_a_guardrail_below_zero_is_met_or_named():
    uplift = pd.DataFrame({"mail": np.linspace(-1, 1, 100)})
    offers = allocate(uplift, cost=1, total=80, guardrails={"complaints": (-0.5, -35)})
    assert list(offers.notna()) == [False] * 30 + [True] * 70
    with pytest.raises(ConfigError, match=r"guardrails\.complaints = -45"):
        allocate(uplift, cost=1, total=80, guardrails={"complaints": (-0.5, -45)})


def test_frames_are_matched_by_index_and_a_lower_outcome_can_be_better():
    uplift = pd.DataFrame({5: [-0.3, -0.2, 0.4], 10: [-0.1, -0.9, 0.5]}, index=["a", "b", "c"])
    cost = pd.DataFrame({10: [9.0, 2, 9], 5: [9.0, 9, 1]}, index=["c", "b", "a"])
    offers = allocate(uplift, cost=cost, total=3, better="lower")
    assert offers.dropna().to_dict() == {"a": 5, "b": 10}
    assert list(offers.index) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"cost": {"smal": 1}}, DataError, r"nothing for the offers \['small'\]"),
        ({"cost": pd.DataFrame({"small": [1.0]})}, DataError, "one row for each user"),
        ({"cost": pd.DataFrame({"small": [1, np.nan]})}, DataError, "missing or infinite for 1 users"),
        ({"cost": -1}, DataError, "negative"),
        ({"total": -1}, ConfigError, "total"),
        ({"max_users": {"large": 1}}, ConfigError, r"names \['large'\]"),
        ({"by": pd.Series(["Lyon", "Oslo"]), "totals": {"Lion": 1}}, ConfigError, r"names \['Lion'\]"),
    ],
)
def test_frames_that_do_not_fit_are_refused(settings, error, message):
    with pytest.raises(error, match=message):
        allocate(pd.DataFrame({"small": [0.1, 0.2]}), **({"cost": 1, "total": 1} | settings))


def test_a_misspelt_group_is_refused_but_one_may_be_absent():
    budget = config_with(total=1, cost={"small": 1}, by="city", totals={"Lyon": 1, "Marseille": 1}).budget
    budget.check_groups(["LYON ", "Oslo"])
    codes = budget.model_copy(update={"totals": {"1.0": 1, "69002": 1}})
    codes.check_groups(["1", "69003"])
    with pytest.raises(ConfigError, match="FR-069002"):
        codes.check_groups(["1", "FR-069002"])
    for labels in (["Lyon", "Marseilles"], ["Oslo"]):
        with pytest.raises(ConfigError, match=f"Marseille.*{labels[-1]}"):
            budget.check_groups(labels)


@pytest.mark.parametrize("most", [0, 10])
def test_a_tiny_limit_on_a_large_population_goes_to_the_very_best(most, monkeypatch):
    monkeypatch.setattr(plan, "SAMPLE_CELLS", 1_500)
    for seed in range(3):
        uplift = pd.DataFrame(np.random.default_rng(seed).lognormal(0, 1, (20_000, 2)), columns=OFFERS)
        offers = allocate(uplift, cost=1, total=10**6, max_users={"large": most})
        best = (uplift["large"] - uplift["small"]).nlargest(most).index
        assert set(offers[offers == "large"].index) == set(best)


def test_a_guardrail_of_nothing_leaves_a_harmless_offer_to_be_given_and_explored():
    added = {"guardrail_texts_none": np.zeros(2_000), "guardrail_texts_small": np.zeros(2_000)}
    scores = scores_of([[0, 1, 5]] * 2_000, guardrail_texts_large=np.ones(2_000), **added)
    config = config_with(total=2_000, cost={"small": 2, "large": 2}, guardrails={"texts": 0})
    _, summary = allocated(scores, config)
    assert (summary.arms["small"].users, summary.arms["large"].users) == (1_000, 0)
    assert summary.explored.users > 40


@pytest.mark.parametrize("worthwhile", [0, 20, 2_000])
def test_exploration_keeps_the_whole_list_to_min_return(worthwhile):
    gains = np.zeros((4_000, 3))
    gains[:worthwhile, 1] = 4
    config = config_with(total=10**4, cost={"small": 2, "large": 2}, min_return=1.5)
    _, summary = allocated(scores_of(gains), config)
    assert summary.gain >= 1.5 * summary.spend
    assert summary.offers >= 0.7 * worthwhile
    assert summary.explored.users > 100 or worthwhile < 2_000
