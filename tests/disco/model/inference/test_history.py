"""Personal scores against the exact posterior, and what may count as a user's past."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from disco import DiscoModel
from disco.data import columns, frames
from disco.errors import DataError
from disco.model.inference.filtering import Sequences
from disco.model.published import forecasts_from_past
from disco.model.training.repeats import RepeatSampler
from disco.simulate.panels import DAYS_APART, FEATURES, PanelWorld, gain_of_top

WORLD = PanelWorld(irregular=True, changing=True)


def fitted(world, users=2_000, change=lambda log: log, **roles):
    return DiscoModel(max_steps=100).fit(change(world.simulate(users).log), **world.roles | roles)


def distance(answers, truth):
    return np.sqrt(((answers - truth) ** 2).mean(axis=None))


def assert_near_the_exact_posterior(model, world):
    panel = world.simulate(500, seed=1)
    exact = world.exact_uplift(panel)
    plain, personal = model.uplift(panel.users), model.uplift(panel.users, history=panel.log)
    base = gain_of_top(plain, exact)
    assert gain_of_top(personal, exact) - base > 0.75 * (gain_of_top(exact, exact) - base)
    assert distance(personal, exact) < 0.55 * distance(plain, exact)


@pytest.fixture(scope="module")
def model():
    return fitted(WORLD, outcome_window_days=5)


@pytest.fixture(scope="module")
def panel():
    return WORLD.simulate(200, seed=2)


def test_irregular_visits_with_changing_features(model):
    assert (model.findings.history, model.findings.targeted) == ("learned", False)
    assert_near_the_exact_posterior(model, WORLD)


@pytest.mark.parametrize(
    "world",
    [
        PanelWorld("revenue", offers=2),
        PanelWorld("count", doses=True),
        PanelWorld("continuous", wear_off=0.2),
    ],
    ids=["revenue and two offers", "counts and doses", "offers that wear off"],
)
def test_other_outcomes_and_treatments(world):
    assert_near_the_exact_posterior(fitted(world, 1_500), world)


@pytest.mark.parametrize("propensity", ["propensity", None])
def test_offers_chosen_by_a_policy_that_read_the_history(propensity):
    world = PanelWorld("continuous", adaptive=True)
    model, (log, users) = fitted(world, propensity=propensity), world.simulate(3_000, seed=1)
    assert model.findings.targeted == (propensity is None)
    assert model.uplift(users).mean().item() == pytest.approx(0.6, abs=0.15)
    assert model.uplift(users, history=log).mean().item() == pytest.approx(0.6, abs=0.15)
    assert_near_the_exact_posterior(model, world)


def test_old_evidence_fades_only_where_traits_drift():
    def left_after_ten_visits(world):
        model, (log, users) = fitted(world, 1_500), world.simulate(200, seed=1)
        now, later = (users.assign(time=users["time"] + visits * DAYS_APART) for visits in (0, 10))
        return np.divide(
            *(distance(model.uplift(each, history=log), model.uplift(each)) for each in (later, now))
        )

    assert left_after_ten_visits(PanelWorld("continuous", half_life=3, traits=1.5)) < 0.4
    assert left_after_ten_visits(PanelWorld("continuous", traits=1.5)) > 0.75


def test_new_users_respond_most_where_offers_wear_off():
    world = PanelWorld("continuous", wear_off=0.3, visits=8)
    model, (log, users) = fitted(world, 1_500), world.simulate(500, seed=1)
    assert model.uplift(users).mean().item() < 0.45
    assert model.uplift(users, history=log.head(0)).mean().item() == pytest.approx(0.6, abs=0.17)
    assert model.uplift(users, history=log).mean().item() < 0.27


def test_a_new_offer_that_helps_everyone_alike_does_not_inherit_the_others_pattern(fit, random):
    user, day = np.tile(np.arange(1_500), 8), np.arange(8).repeat(1_500)
    responds = (random.random(1_500) < 0.35)[user]
    t = np.where((day == 7) & (random.random(len(day)) < 0.2), 3, random.integers(3, size=len(day)))
    y = np.choose(t, [0, 4 * responds, 5 * responds, 2]) + random.normal(size=len(t))
    log = pd.DataFrame({"user": user, "day": day, "x": random.normal(size=len(t)), "t": t, "y": y})
    model = fit(log, max_steps=60, user_id="user", time="day")
    uplift = model.uplift(log.head(1_500).assign(day=8), history=log).groupby(responds[:1_500]).mean()
    assert uplift[1].diff()[True] > 3
    assert abs(uplift[3].diff()[True]) < 1


def test_exposures_in_bursts_still_show_lasting_traits():
    def in_bursts(log):
        visit = log["time"] // DAYS_APART
        return log.assign(time=visit // 3 * 3 * DAYS_APART + visit % 3 / 1_440)

    world = PanelWorld("continuous")
    model, panel = fitted(world, 1_500, in_bursts), world.simulate(500, seed=1)
    exact, personal = world.exact_uplift(panel), model.uplift(panel.users, history=in_bursts(panel.log))
    assert distance(personal, exact) < 0.55 * distance(model.uplift(panel.users), exact)


def test_big_spenders_who_always_get_the_offer_are_not_taken_to_respond_more():
    def with_members(log):
        member = log["user"] % 2 == 0
        kept = log.assign(outcome=log["outcome"] + 2 * member, propensity=log["propensity"].mask(member, 1))
        return kept[~member | (log["arm"] == "offer 1")]

    world = PanelWorld("continuous")
    model, (log, users) = fitted(world, change=with_members), world.simulate(2_000, seed=1)
    others, members = (
        model.uplift(users, history=with_members(log)).groupby(users["user"] % 2 == 0).mean()["offer 1"]
    )
    assert members == pytest.approx(others, abs=0.15)


def test_habits_do_not_hide_an_effect_that_each_user_shows(fit, random):
    user, t = np.arange(40).repeat(200), random.integers(2, size=8_000)
    y = 2 * random.normal(size=40)[user] + 0.3 * t + random.normal(size=8_000)
    frame = pd.DataFrame({"user": user, "x": 0.0, "t": t, "y": y})
    measured = frame.groupby("t")["y"].mean().diff()[1]
    assert fit(frame, max_steps=30, user_id="user").uplift(frame).mean().item() == pytest.approx(
        measured, abs=0.05
    )


def test_a_user_with_ten_thousand_exposures_does_no_harm():
    def with_a_bot(log):
        arms = np.random.default_rng(0).choice(WORLD.arms, 10_000)
        bot = log.iloc[[0] * 10_000].assign(user=-1, time=np.linspace(0, 83, 10_000), arm=arms, outcome=1)
        return pd.concat([log, bot])

    model, (log, users) = fitted(WORLD, change=with_a_bot), WORLD.simulate(10)
    assert_near_the_exact_posterior(model, WORLD)
    assert model.intervene(users.head(1).assign(user=-1), history=with_a_bot(log)).min(axis=None) > 0.9


@pytest.mark.parametrize(
    ("world", "finding"), [(PanelWorld(traits=0), "no pattern"), (PanelWorld(visits=1), "none")]
)
def test_without_traits_or_repeats_nothing_changes_and_it_says_so(world, finding, panel):
    model = fitted(world, 1_000)
    assert model.findings.history == finding
    with pytest.warns(UserWarning, match="`history` changes nothing"):
        assert model.uplift(panel.users, history=panel.log).equals(model.uplift(panel.users))


def test_a_user_with_no_past_gets_the_answer_from_their_features(model, panel):
    log, users = panel
    new = users["user"] >= 100
    for method in (model.uplift, model.intervene, model.counterfactual):
        answers = method(users, history=log[log["user"] < 100])
        assert np.allclose(answers[new], method(users)[new], atol=1e-6)
        assert not np.allclose(answers[~new], method(users)[~new], atol=0.01)
        assert method(users, history=log.head(0)).equals(method(users))


def test_outcomes_that_were_still_open_or_later_are_not_evidence(model, panel):
    """For each moment, in what training reads, in what evaluation reads, and in Python."""
    roles = frames.Roles(
        FEATURES, (), ["arm"], "control", None, "outcome", "user", "time", "propensity", True, 5
    )

    def seen(log):
        prepared = frames.prepare(log, roles)[0]
        sampler = RepeatSampler(model.profile, 0)
        list(sampler.sift([prepared]))
        repeats = sampler.repeats(model.predictor)
        sequences = Sequences(model.predictor, model.predictor.history, repeats.log)
        filtered = sequences.filtered(sequences.net.read(sequences.terms()), sequences.scores())
        in_training = sequences.traits_at(filtered, sequences.own_past).mean.detach().T.numpy()
        table = pa.Table.from_pandas(prepared)
        forecasts = np.nan_to_num(np.column_stack([*forecasts_from_past(model, table).values()]))
        by_row = np.column_stack([model.personal_outcomes(table), forecasts, model.uplift(log, history=log)])
        return (in_training, repeats.log.visits.time[sequences.order]), (
            by_row,
            prepared[columns.TIME].to_numpy(),
        )

    log, moment = panel.log, 45
    open_or_later = log["time"] + 5 > moment
    changed = log.assign(outcome=log["outcome"] ^ open_or_later)
    assert (open_or_later & (log["time"] < moment)).any()
    for (before, time), (after, _) in zip(seen(log), seen(changed), strict=True):
        assert np.allclose(before[time <= moment], after[time <= moment], atol=1e-6)
        assert not np.allclose(before[time <= moment + 2], after[time <= moment + 2], atol=0.01)


def test_the_order_of_rows_the_type_of_ids_and_other_users_change_nothing(model, panel, tmp_path):
    log, users = panel
    expected = model.uplift(users, history=log)
    model.save(tmp_path)
    some, shuffled = (
        users.sample(50, random_state=0),
        log.sample(frac=1, random_state=0).astype({"user": str}),
    )
    unfinished = log.tail(100).assign(outcome=np.nan, time=78.5)
    found = DiscoModel.load(tmp_path).uplift(some, history=pd.concat([shuffled, unfinished]))
    assert np.allclose(found, expected.loc[some.index], atol=1e-5)


def test_a_log_that_is_there_twice_is_no_surer(model, panel):
    log, users = panel
    once, twice = (model.uplift(users, history=each) for each in (log, pd.concat([log, log])))
    assert distance(once, twice) < 0.15 * distance(once, model.uplift(users))


def test_a_counterfactual_uses_the_row_and_its_past(model):
    log = WORLD.simulate(1_000, seed=3).log
    latest = log.groupby("user").tail(1)
    won, lost = (model.counterfactual(latest.assign(outcome=y), history=log) for y in (1, 0))
    before = model.intervene(latest, history=log)
    assert (won > lost).all(axis=None)
    assert np.allclose(model.counterfactual(latest, history=log).mean(), before.mean(), atol=0.02)
    assert (
        np.corrcoef(
            won["offer 1"] - model.counterfactual(latest.assign(outcome=1))["offer 1"],
            (before - model.intervene(latest))["offer 1"],
        )[0, 1]
        > 0.7
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log.drop(columns="outcome"), r"lacks \['outcome'\]"),
        (lambda log: log.replace("offer 1", "Offer 1"), "never trained on 'Offer 1'"),
        (lambda log: log.assign(time="2026-01-01"), "dates in both"),
        (lambda log: log.assign(time=np.nan), "'time' is missing"),
        (lambda log: log.to_dict(), "`history` must be a pandas"),
    ],
)
def test_a_faulty_history_is_refused_with_the_cause(model, panel, change, message):
    with pytest.raises(DataError, match=message):
        model.uplift(panel.users, history=change(panel.log))


def test_real_notifications_are_forecast_better_than_by_a_running_average(public_data):
    frame = pd.read_csv(public_data / "notifications.csv").sort_values(["user", "day"])
    held_out, features = frame["user"] % 4 == 0, ["age_band", "gender", "employment"]
    model = DiscoModel(max_steps=100).fit(frame[~held_out], features, "arm", "none", "opened", "user", "day")
    so_far = frame.groupby("user")["opened"].transform(lambda opened: opened.shift().expanding().mean())
    rows = frame[held_out & (frame["day"] > 1)]
    answers = model.intervene(rows, history=frame)
    forecast = answers.to_numpy()[np.arange(len(rows)), answers.columns.get_indexer(rows["arm"])]
    assert np.mean((forecast - rows["opened"]) ** 2) < 0.97 * np.mean((so_far - rows["opened"]) ** 2)
