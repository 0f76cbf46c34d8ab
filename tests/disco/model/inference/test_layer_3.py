import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from disco import DiscoModel
from disco.model.inference.causation import tian_pearl
from disco.simulate import paper, worlds


def carry(model, frame):
    """The share of a residual that is expected again under the same arm."""
    reruns = model.counterfactual(frame)
    again = reruns["coupon"].where(frame["arm"] == "coupon", reruns["none"])
    expected = model.predict(frame)
    return np.polyfit(frame["outcome"] - expected, again - expected, 1)[0]


def test_repeated_exposures_tell_trait_from_luck(mostly_trait):
    trait_world, trait_model = mostly_trait
    luck_world = worlds.trait_and_luck(5_000, 0.2, seed=11)
    luck_model = DiscoModel().fit(luck_world.frame, **luck_world.roles)
    assert carry(trait_model, trait_world.frame) == pytest.approx(0.8, abs=0.07)
    assert carry(luck_model, luck_world.frame) == pytest.approx(0.2, abs=0.07)
    assert luck_model.findings.layer3 == "learned"
    assert luck_model.findings.trait_share == pytest.approx(0.2, abs=0.07)


def test_one_exposure_gives_two_scenarios_and_says_that_it_assumed():
    world = worlds.trait_and_luck(2_000, 0.8, exposures=1, seed=11)
    model, frame = DiscoModel(max_steps=60).fit(world.frame, **world.roles), world.frame
    luck, trait = model.counterfactual(frame, "all_luck"), model.counterfactual(frame, "all_trait")
    offered = frame["arm"] == "coupon"
    assert model.findings.layer3 == "assumed"
    assert np.allclose(luck, model.intervene(frame), atol=1e-5)
    assert np.allclose(trait.loc[offered, "coupon"], frame.loc[offered, "outcome"], atol=1e-4)
    assert np.allclose(model.counterfactual(frame), (luck + trait) / 2, atol=1e-4)


def test_the_papers_loss_copies_the_outcome():
    world = worlds.trait_and_luck(2_000, 0.2, seed=11)
    model = DiscoModel(loss="paper", max_steps=150).fit(world.frame, **world.roles)
    assert carry(model, world.frame) > 0.9


def test_no_evidence_gives_the_prior_and_more_evidence_narrows_it(mostly_trait):
    world, model = mostly_trait
    frame = world.frame.head(500)
    nothing, features, everything = (
        model.abduct(frame[names]) for names in ([], world.features, list(frame))
    )
    assert np.allclose(nothing.mean, 0, atol=1e-6)
    assert np.allclose(nothing.variance, 1)
    assert everything.variance.mean(axis=None) < features.variance.mean(axis=None) < 1
    assert np.allclose(model.counterfactual(frame[[]]), world.expected.mean(), atol=0.06)


def test_each_piece_of_evidence_sharpens_the_answer(mostly_trait):
    world, model = mostly_trait
    x = world.features

    def error(names):
        return ((model.counterfactual(world.frame[names]) - world.unit_means) ** 2).mean(axis=None)

    assert error([]) > error(["outcome"]) > error(["arm", "outcome"])
    assert error([]) > error(x) > error([*x, "outcome"]) > error([*x, "arm", "outcome"])
    assert error([*x, "arm"]) == pytest.approx(error(x))


def test_evidence_may_differ_from_row_to_row(mostly_trait):
    world, model = mostly_trait
    whole = world.frame.head(3)
    mixed = model.counterfactual(
        whole.assign(
            outcome=whole["outcome"].mask([True, False, False]), arm=whole["arm"].mask([False, True, False])
        )
    )
    for row, left_out in enumerate([["outcome"], ["arm"], []]):
        assert np.allclose(
            mixed.iloc[row], model.counterfactual(whole.drop(columns=left_out)).iloc[row], atol=1e-5
        )


def test_quantiles_cover_the_next_outcome(mostly_trait):
    _, model = mostly_trait
    frame = worlds.trait_and_luck(5_000, 0.8, seed=12).frame
    first, second = (part.reset_index(drop=True) for _, part in frame.groupby("time"))
    offered = second["arm"] == "coupon"
    for level in (0.1, 0.5, 0.9):
        below = second["outcome"] < model.quantile(first, level)["coupon"]
        assert below[offered].mean() == pytest.approx(level, abs=0.035)


@pytest.mark.parametrize("fitted", ["mostly_trait", "retention", "revenue"])
def test_samples_average_to_the_expectation(fitted, request):
    world, model = request.getfixturevalue(fitted)
    frame = world.frame
    for row in (
        frame["outcome"].idxmin(),
        (frame["outcome"] - frame["outcome"].quantile(0.97)).abs().idxmin(),
    ):
        samples = model.counterfactual(frame.loc[[row] * 40_000], "sample")
        gap = samples.mean() - model.counterfactual(frame.loc[[row]]).iloc[0]
        assert (gap.abs() < 4 * samples.sem()).all()


@pytest.mark.parametrize("fitted", ["retention", "revenue"])
@pytest.mark.parametrize("reduction", ["expectation", "all_trait"])
def test_layer_3_averages_to_layer_2(fitted, reduction, request):
    world, model = request.getfixturevalue(fitted)
    assert np.allclose(
        model.counterfactual(world.frame, reduction).mean(), model.intervene(world.frame).mean(), rtol=0.06
    )


def test_reductions_of_a_binary_outcome(retention):
    world, model = retention
    frame = world.frame.head(1_000)
    expectation = model.counterfactual(frame)
    assert model.counterfactual(frame, "mode").equals((expectation > 0.5).astype(float))
    # Taking the trait as known drops its score_variance, which makes every answer surer.
    assert ((model.counterfactual(frame, "naive") - 0.5).abs() >= (expectation - 0.5).abs() - 1e-6).all(
        axis=None
    )
    assert np.allclose(model.subpopulation(frame), expectation.mean())


def test_probabilities_of_causation_match_a_world_with_known_types(fit, random):
    users = 6_000
    keen = np.tile(random.random(users) < 0.5, 3)
    frame = pd.DataFrame(
        {
            "user": np.tile(np.arange(users), 3),
            "day": np.repeat([1, 2, 3], users),
            "x": 0.0,
            "t": random.integers(2, size=3 * users),
        }
    )
    control, offer = np.array([0.1, 0.5]), np.array([0.3, 0.9])
    frame["y"] = random.random(len(frame)) < np.where(frame["t"], offer[keen * 1], control[keen * 1])
    model = fit(frame, user_id="user", time="day")

    both = np.mean(offer * (1 - control))
    truth = {
        "necessity_and_sufficiency": both,
        "necessity": both / offer.mean(),
        "sufficiency": both / (1 - control.mean()),
        "consistency": np.mean(offer**2) / offer.mean(),
    }
    population, user = model.population_causation(frame, 1), model.causation(frame.head(1), 1).iloc[0]
    assert population[list(truth)].to_dict() == pytest.approx(truth, abs=0.03)
    assert user.to_dict() == pytest.approx(population.to_dict(), abs=1e-4)
    assert population["necessity_low"] == pytest.approx(0.5, abs=0.03)


@settings(derandomize=True)
@given(st.lists(st.floats(0.01, 1), min_size=8, max_size=8))
def test_tian_pearl_bounds_hold_for_any_mix_of_response_types(weights):
    # Axes: the treatment taken, the outcome under control, the outcome under the offer.
    mass = np.reshape(weights, (2, 2, 2)) / sum(weights)
    joint = mass[1, :, 1].sum(), mass[1, :, 0].sum(), mass[0, 1].sum(), mass[0, 0].sum()
    truth = {
        "necessity": mass[1, 0, 1] / joint[0],
        "sufficiency": mass[0, 0, 1] / joint[3],
        "necessity_and_sufficiency": mass[:, 0, 1].sum(),
    }
    for name, (low, high) in tian_pearl(mass[..., 1].sum(), mass[:, 1].sum(), joint).items():
        assert 0 <= low <= truth[name] + 1e-9
        assert truth[name] - 1e-9 <= high <= 1


def test_layer_3_beats_both_rules_on_real_notifications(public_data):
    frame = pd.read_csv(public_data / "notifications.csv").sort_values(["user", "day"])
    held_out = frame["user"] % 4 == 0
    features = ["age_band", "gender", "employment"]
    model = DiscoModel().fit(frame[~held_out], features, "arm", "none", "opened", user_id="user", time="day")
    today, tomorrow = frame[held_out & (frame["day"] < 30)], frame[held_out & (frame["day"] > 1)]

    def brier(answers):
        forecast = answers.to_numpy()[np.arange(len(today)), answers.columns.get_indexer(tomorrow["arm"])]
        return np.mean((forecast - tomorrow["opened"]) ** 2)

    assert (
        brier(model.counterfactual(today))
        < brier(model.intervene(today))
        < brier(model.counterfactual(today, "all_trait"))
    )


def test_figure_3_truths_agree_with_its_draws():
    world = paper.figure_3(100_000, seed=1)
    assert np.polyfit(world.expected[2], world.unit_means[2], 1) == pytest.approx([1, 0], abs=0.05)
    posterior = paper.figure_3_posterior(world.frame.head(1_500))
    assert np.polyfit(posterior[2], world.unit_means[2].head(1_500), 1)[0] == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize(
    ("noises", "at_one_tenth"), [("identical", 1), ("correlated", 0.1), ("independent", 0)]
)
def test_example_1_patterns_differ_only_in_what_is_never_seen(noises, at_one_tenth):
    world, potential = paper.example_1(50_000, noises)
    noise = (potential[["y0", "y1"]] - world.expected.to_numpy())[world.frame["x1"] == 0.1]
    assert noise.corr().iloc[0, 1] == pytest.approx(at_one_tenth, abs=0.04)
    assert world.frame.equals(paper.example_1(50_000, "identical")[0].frame)
