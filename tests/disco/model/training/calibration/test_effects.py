"""Effects of many shapes are found, and noise is not taken for one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

from disco import DiscoModel
from disco.model.training.calibration import draft


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def with_idle(frame, random, count):
    return frame.join(pd.DataFrame(random.normal(size=(len(frame), count))).add_prefix("x_idle"))


def test_an_interaction_with_no_effect_of_either_part(fit, users, random):
    frame = with_idle(users(100_000), random, 8)
    effect = np.sign(frame["x1"] * frame["x2"])
    frame["y"] = frame["t"] * effect + random.normal(size=len(frame))
    model = fit(frame)
    assert model.findings.effect_varies
    assert rms(model.uplift(frame)[1] - effect) < 0.35  # a constant has 1


def test_many_weak_causes(fit, users, random):
    frame = with_idle(users(20_000), random, 80)
    effect = frame.filter(like="idle") @ random.choice([-0.02, 0.02], 80)
    frame["y"] = frame["x1"] + frame["t"] * effect + random.normal(size=len(frame))
    assert rms(fit(frame).uplift(frame)[1] - effect) < 0.75 * effect.std()


def test_every_store_gets_its_own_effect(fit, users, random, tmp_path):
    store = random.integers(1_500, size=100_000)  # more than the profile keeps
    frame, effect = users(100_000).assign(x3=store.astype(str)), random.normal(size=1_500)[store]
    frame["y"] = frame["t"] * effect + random.normal(size=len(frame))
    differences = frame.pivot_table("y", "x3", "t").diff(axis=1)[1]
    fit(frame).save(tmp_path)
    model = DiscoModel.load(tmp_path)
    assert rms(model.uplift(frame)[1] - effect) < 1.02 * rms(frame["x3"].map(differences) - effect)
    assert model.uplift(frame.head().assign(x3="new"))[1].abs().max() < 0.2


@pytest.mark.parametrize(
    "arms", [20, pytest.param(50, marks=pytest.mark.slow), pytest.param(100, marks=pytest.mark.slow)]
)
def test_arms_share_a_slope(fit, users, random, arms):
    frame = users(100 * arms).assign(t=random.integers(arms, size=100 * arms))
    frame["y"] = frame["x2"] + (frame["t"] > 0) * 0.5 * frame["x1"] + random.normal(size=len(frame))
    inputs = frame[["x1", "x2"]].assign(one=1)
    lines = [inputs @ np.linalg.lstsq(inputs.loc[rows.index], rows["y"])[0] for _, rows in frame.groupby("t")]
    least_squares = pd.concat(lines[1:], axis=1).sub(lines[0], axis=0)
    errors = [rms(each.sub(0.5 * frame["x1"], axis=0)) for each in (fit(frame).uplift(frame), least_squares)]
    assert errors[0] < errors[1]


def test_idle_offers_do_not_blur_a_real_one(fit, users, random):
    frame = with_idle(users(32_000), random, 8).assign(t=random.integers(16, size=32_000))
    effect = 0.5 + 0.5 * frame["x1"]
    frame["y"] = frame["x2"] + (frame["t"] == 1) * effect + random.normal(size=len(frame))
    uplift = fit(frame).uplift(frame)
    # An intercept and a slope from 2,000 rows in each of two arms have an error of 0.045.
    assert rms(uplift[1] - effect) < 2 * 0.045
    assert rms(uplift.drop(columns=1)) < 0.045


def test_many_wide_labels(fit, users, random):
    labels = pd.DataFrame(random.integers(250, size=(20_000, 200))).astype("category").add_prefix("x_label")
    frame = users(20_000).join(labels)
    effect = random.normal(size=250)[labels["x_label7"].astype(int)]
    frame["y"] = frame["t"] * effect + random.normal(size=len(frame))
    model = fit(frame, max_steps=60)
    assert rms(model.uplift(frame)[1] - effect) < 0.4
    assert len(model.predictor.spec.inputs) < 300  # of 50,000 levels


@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_the_outcomes_unit_does_not_matter(fit, users, random, unit):
    frame = users(2_000).assign(y=lambda rows: rows["x1"] * rows["t"] + random.normal(size=2_000))
    plain, scaled = (fit(frame.assign(y=frame["y"] * each), max_steps=30).uplift(frame) for each in (1, unit))
    assert rms(scaled / unit - plain) < 0.01


def test_a_rare_offers_effect_does_not_move_the_control(fit, users, random):
    frame = users(20_000, treated=0.05)
    frame["y"] = frame["x1"] * (1 + frame["t"] * frame["x2"]) + random.normal(size=len(frame))
    assert rms(fit(frame, max_steps=20).intervene(frame)[0] - frame["x1"]) < 0.1


def test_rows_past_the_wide_paths_limit_count_for_the_average(fit, users, random, monkeypatch):
    monkeypatch.setattr(draft, "WIDE", draft.WIDE._replace(max_rows=2_000))
    frame = users(40_000).assign(y=lambda rows: 0.06 * rows["t"] + random.normal(size=40_000))
    difference = frame.groupby("t")["y"].mean().diff()[1]
    assert fit(frame, max_steps=20).uplift(frame)[1].mean() == pytest.approx(difference, abs=0.015)


def test_heavy_tails_that_cancel_cost_little(fit, users, random):
    frame = users(20_000)
    frame["y"] = frame["t"] * (1 + 0.3 * frame["x1"]) + random.standard_t(1.5, len(frame))
    assert rms(fit(frame).uplift(frame)[1] - 1 - 0.3 * frame["x1"]) < 0.15


@pytest.mark.slow
def test_a_constant_effect_is_seldom_called_varying(fit, users, random):
    """`benchmarks.null_effects` measures the rate. At 5%, six or more of 25 has a chance of 0.1%."""

    def varies():
        frame = with_idle(users(2_000), random, 28)
        frame["y"] = frame["x1"] + 0.3 * frame["t"] + random.normal(size=len(frame))
        return fit(frame).findings.effect_varies

    assert sum(varies() for _ in range(25)) < 6


def test_one_score_for_everyone_is_not_called_varying(fit, users, random):
    constant = []
    for _ in range(6):
        frame = users(2_000)
        frame["y"] = (random.random(len(frame)) < 0.1) * random.choice([5.0, 5, 12, 99], len(frame))
        model = fit(frame, max_steps=100)
        if model.uplift(frame)[1].nunique() == 1:
            constant.append(model.findings.effect_varies)
    assert constant
    assert not any(constant)


def test_parallel_fits_with_one_seed_are_the_same(fit, users, random, request):
    frame = users(1_000).assign(y=lambda rows: rows["x1"] * rows["t"] + random.normal(size=1_000))
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(1)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: fit(frame, max_steps=30).uplift(frame), range(2))
    assert first.equals(second)
    torch.set_num_threads(2)
    assert rms(fit(frame, max_steps=30).uplift(frame) - first) < 0.03  # the model's own error is 0.09


@pytest.mark.slow
def test_the_seed_does_not_change_the_story(public_data):
    frame = pd.read_csv(public_data / "hillstrom.csv")
    roles = list(frame.columns[:8]), "segment", "No E-Mail", "conversion"
    uplifts = [DiscoModel(seed).fit(frame, *roles).uplift(frame) for seed in range(4)]
    harmed = pd.DataFrame([(each < 0).mean() for each in uplifts])
    assert (harmed.max() - harmed.min()).max() < 0.1
    assert max(rms(each - uplifts[0]) for each in uplifts) < 0.3 * uplifts[0].mean(axis=None)
