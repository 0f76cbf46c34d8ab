"""The list as an experiment: who waits, who is randomised, and whether the propensities are true."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from disco.config import Config
from disco.data.periods import Period
from tests.disco.evaluation.world import PROFILE, TONIGHT, allocated, config_with, people, scores_of, truth

COST = {"small": 2, "large": 5}


def rates(users):
    return truth(people(np.random.default_rng(0), users))


def with_window(days, **budget) -> Config:
    settings = config_with(total=10**6, cost=COST).model_dump()
    settings["exposures"] |= {"user_id": "id", "time": "at", "outcome_window_days": days}
    settings["budget"] |= budget
    return Config.model_validate(settings)


@pytest.mark.parametrize("cost", [COST, COST | {"new": 3}, {"small": 2, "large": 40}])
def test_each_propensity_is_the_arms_frequency_among_the_rows_that_are_learned_from(cost):
    scores, config = scores_of(rates(4_000)), config_with(total=3_000, cost=cost, explore=0.2)
    nights = pd.concat(allocated(scores, config, as_of=TONIGHT + timedelta(day))[0] for day in range(40))
    need = scores["uplift_small"].to_numpy()[nights["user_id"]] / 0.16
    # Those never listed, those at the budget's edge, and those always listed.
    for _, rows in nights.assign(band=np.digitize(need, [0.4, 0.8])).query("propensity < 1").groupby("band"):
        for arm in ("none", *cost):
            weight = (rows["arm"] == arm) / rows["propensity"]
            assert abs(weight.mean() - 1) < 4 * weight.sem() < 0.6


def test_by_default_random_offers_take_little_money_and_a_tenth_of_the_list_is_held_back():
    assignments, summary = allocated(scores_of(rates(100_000)), config_with(total=20_000, cost=COST))
    assert 0.04 < summary.explored.spend / summary.total < 0.085
    assert summary.held_back / (summary.held_back + summary.offers) == pytest.approx(0.1, abs=0.015)
    assert summary.spend > 19_990
    free_tomorrow = assignments.query("propensity == 1")
    assert len(free_tomorrow) > 85_000
    assert set(free_tomorrow["arm"]) == {"none"}
    assert (assignments["reason"].isna() == (assignments["arm"] != "none")).all()
    assert set(assignments["reason"].dropna()) == {"held back", "drew the control", "budget"}


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    window=st.sampled_from([0.5, 1, 7]), cooldown=st.sampled_from([None, 0, 3, 14]), seed=st.integers(0, 9)
)
def test_users_wait_for_their_cooldown_and_their_window_and_no_longer(window, cooldown, seed):
    offer, draw = np.random.default_rng(seed).choice([np.nan, *range(1, 16)], (2, 500))
    since = {"days_since_offer": offer, "days_since_draw": draw}
    since = {name: pa.array(days, from_pandas=True).cast(pa.int32()) for name, days in since.items()}
    scores = scores_of([[0.1, 0.3, 0.2]] * 500, **since)
    assignments, summary = allocated(scores, with_window(window, cooldown_days=cooldown))
    cooling = offer < (window if cooldown is None else cooldown)
    waiting = cooling | (draw < window)
    assert (assignments["reason"].eq("cooldown") == cooling).all()
    assert (assignments["propensity"].eq(1) == waiting).all()
    assert set(assignments["arm"][waiting]) <= {"none"}
    assert summary.waiting == waiting.sum()


def test_a_night_on_which_everyone_waits_gives_an_empty_list():
    _, summary = allocated(scores_of(rates(200), days_since_draw=np.full(200, 3)), with_window(7))
    assert (summary.offers, summary.waiting, summary.spend) == (0, 200, 0)


def test_an_offer_with_no_data_is_explored_more_than_the_others_and_never_chosen():
    config = config_with(total=20_000, cost=COST | {"new": 3})
    assignments, summary = allocated(scores_of(rates(50_000)), config)
    drawn = assignments.query("explored")["arm"].value_counts()
    assert drawn["new"] == summary.arms["new"].users > 2 * drawn["small"]
    assert summary.unscored == ("new",)
    assert summary.explored.spend < 0.17 * summary.total


@pytest.mark.parametrize(("rows", "competes"), [(30, False), (400, True)])
def test_a_launched_offer_competes_once_it_has_enough_rows(rows, competes):
    counts = {"none": 5_000, "small": 5_000}, {"none": 500, "small": 500, "large": rows}
    periods = tuple(Period(start=day, rows=each, factors={}, importance=1) for day, each in enumerate(counts))
    treatment = PROFILE.treatment.model_copy(update={"periods": periods})
    scores = scores_of([[0.1, 0.2, 0.9]] * 1_000)
    assignments, _ = allocated(scores, config_with(total=1_000, cost=COST), treatment)
    assert ("large" in set(assignments.query("not explored")["arm"])) == competes
