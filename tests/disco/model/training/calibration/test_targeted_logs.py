"""Logs in which the features, or rules, decided who got the offer."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from disco import DiscoModel
from disco.model.published import score_columns


def test_strong_confounding_is_noticed_and_undone(fit, users, random):
    frame = users(20_000).join(pd.DataFrame(random.normal(size=(20_000, 30))).add_prefix("x_"))
    keen = frame.filter(like="x_").sum(axis=1) / 4 + np.sin(2 * frame["x1"])
    frame["t"] = (random.random(len(frame)) < expit(keen)).astype(int)
    frame["y"] = 2 * keen + 0.5 * frame["t"] + random.normal(size=len(frame))
    model = fit(frame)
    assert model.findings.targeted
    assert model.uplift(frame)[1].mean() == pytest.approx(0.5, abs=0.06)
    assert np.abs(model.propensities(frame)[:, 1] - expit(keen)).mean() < 0.05


def test_a_store_that_drives_who_is_treated(fit, users, random):
    store = random.integers(1_000, size=100_000)
    frame, busy = users(100_000).assign(x3=store.astype(str)), random.normal(size=1_000)[store]
    frame["t"] = (random.random(len(frame)) < expit(busy)).astype(int)
    frame["y"] = busy + 0.2 * frame["t"] + random.normal(size=len(frame))
    assert fit(frame).uplift(frame)[1].mean() == pytest.approx(0.2, abs=0.03)


def test_stores_with_only_a_few_rows_each(fit, users, random):
    store = random.integers(4_000, size=15_000)
    frame, busy = users(15_000).assign(x3=store.astype(str)), random.normal(size=4_000)[store]
    frame["t"] = (random.random(len(frame)) < expit(1.5 * busy)).astype(int)
    frame["y"] = 2 * busy + frame["x1"] + 0.3 * frame["t"] + random.normal(size=len(frame))
    assert fit(frame, random=False).uplift(frame)[1].mean() == pytest.approx(0.3, abs=0.09)


def test_users_whom_the_random_rows_never_covered_have_no_comparison(fit, users, random, tmp_path):
    frame, keen = users(12_000), random.random(12_000) < 0.5
    frame["drawn"] = (frame["x1"] > 0.5) & (random.random(len(frame)) < 0.7)
    frame = frame.assign(
        t=frame["t"].where(frame["drawn"], keen * 1), y=keen + random.normal(size=len(frame))
    )
    fit(frame, random="drawn", max_steps=60).save(tmp_path)
    comparable = pd.Series(score_columns(DiscoModel.load(tmp_path), frame)["comparable_1"])
    assert comparable[frame["x1"] < 0.2].mean() < 0.02
    assert comparable[frame["x1"] > 0.8].mean() > 0.98


def test_users_who_never_got_the_offer_have_no_comparison(fit, users, random, tmp_path):
    frame = users(10_000).assign(t=lambda rows: rows["t"] * (rows["x1"] > -0.5))
    frame["y"] = frame["x1"] + frame["t"] + random.normal(size=len(frame))
    fit(frame, random=False, max_steps=100).save(tmp_path)
    comparable = DiscoModel.load(tmp_path).comparable(frame)[1]
    assert comparable[frame["x1"] < -0.8].mean() < 0.02
    assert comparable[frame["x1"] > -0.2].mean() > 0.98


def test_an_experiment_is_not_called_targeted(retention):
    world, model = retention
    assert not model.findings.targeted
    assert model.comparable(world.frame).all(axis=None)


def test_random_rows_correct_rules_that_no_feature_shows(fit, users, random):
    frame, keen = users(100_000).assign(drawn=random.random(100_000) < 0.1), random.random(100_000) < 0.5
    frame["t"] = np.where(frame["drawn"], frame["t"], keen)
    effect = 0.04 + 0.1 * (frame["x1"] > 0)
    frame["y"] = random.random(len(frame)) < 0.1 + 0.25 * keen * (frame["x2"] > 0) + effect * frame["t"]
    model = fit(frame, random="drawn")
    errors = (model.uplift(frame)[1] - effect).groupby(frame["x2"] > 0).mean()
    assert errors.abs().max() < 0.045  # the rules' rows alone are off by 0 and 0.25
    assert not model.findings.targeted


def test_a_training_programme_beside_survey_controls(public_data):
    frame = pd.read_parquet(public_data / "nsw_cps.parquet")
    model = DiscoModel().fit(frame, list(frame.columns.drop(["treat", "re78"])), "treat", 0, "re78")
    assert model.findings.targeted
    # The randomised trial gave 1,794, with a standard error of 671.
    assert model.uplift(frame[frame["treat"] == 1])[1].mean() == pytest.approx(1_794, abs=1.96 * 671)


def test_a_rare_arms_chance_in_a_large_table(fit, users, random):
    frame = users(160_000)
    frame["t"] = (random.random(len(frame)) > expit(0.7 * frame["x1"] - 3)).astype(int)
    frame["y"] = frame["x1"] + random.normal(size=len(frame))
    chance = fit(frame, max_steps=20).propensities(frame)[:, 0]
    assert chance.mean() == pytest.approx((frame["t"] == 0).mean(), rel=0.1)


def test_the_chances_of_three_arms(fit, users, random):
    frame = users(20_000)
    chances = softmax(np.outer(frame["x1"], [0, 0, 2]), axis=1)
    frame = frame.assign(t=random.multinomial(1, chances).argmax(1), y=random.normal(size=len(frame)))
    assert np.abs(fit(frame, max_steps=20).propensities(frame) - chances).mean() < 0.02


def test_a_dose_that_follows_a_feature_has_no_effect(fit, users, random):
    frame = users(4_000)
    frame["t"] = (5 + 2 * frame["x1"] + 2 * random.normal(size=len(frame))).clip(0, 10)
    frame["y"] = frame["x1"] + random.normal(size=len(frame))
    assert fit(frame, offers={"half": 5, "whole": 10}).uplift(frame).mean().abs().max() < 0.35


def test_a_log_with_few_rules_is_still_measured_by_its_random_rows(fit, users, random):
    frame = users(20_000).assign(drawn=lambda rows: rows["x1"] < 2.2, y=random.normal(size=20_000))
    assert not fit(
        frame.assign(t=frame["t"].where(frame["drawn"], 1)), random="drawn", max_steps=20
    ).findings.targeted
