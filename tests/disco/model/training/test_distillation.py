"""The distilled network answers as the ensemble does, and threads change no score."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from disco.model.inference import scoring
from disco.model.training import distillation


@torch.no_grad()
def uplifts(model, frame):
    """Uncalibrated, by the distilled network (offers, rows) and by each member (offers, members, rows)."""
    predictor = model.predictor
    assert predictor.distilled is not None
    values = predictor.encoder(frame)
    short, members = predictor.raw_outcomes(values), predictor.by_arm(predictor.embedding(values)).mean
    return short[1:] - short[:1], members[1:] - members[:1]


def gap_over_disagreement(model, frame):
    short, members = uplifts(model, frame)
    return float((short - members.mean(1)).square().mean().sqrt() / members.var(1).mean().sqrt())


@pytest.mark.parametrize("fitted", ["retention", "revenue", "mostly_trait"])
def test_it_is_far_closer_to_the_ensemble_than_the_members_are_to_each_other(fitted, request):
    world, model = request.getfixturevalue(fitted)
    assert gap_over_disagreement(model, world.frame.tail(5_000)) < 0.2


def test_it_holds_for_a_rare_level_and_for_users_unlike_any_in_training(fit, users, random):
    frame = users(40_000).assign(x3=["rare"] * 60 + ["common", "usual"] * 19_970)
    frame["x2"] = frame["x1"] + 0.3 * frame["x2"]
    effect = np.tanh(frame["x1"] + frame["x2"]) + 4 * (frame["x3"] == "rare")
    frame["y"] = frame["t"] * effect + frame["x1"] * frame["x2"] + 0.3 * random.normal(size=len(frame))
    model = fit(frame, max_steps=150)
    assert model.uplift(frame.head(60))[1].mean() > 2
    assert gap_over_disagreement(model, frame.head(60)) < 0.5
    assert gap_over_disagreement(model, frame.assign(x2=-frame["x2"])) < 0.5


def test_it_serves_many_arms(fit, users, random):
    frame = users(6_000).assign(t=random.integers(30, size=6_000))
    frame["y"] = frame["t"] / 10 * frame["x1"].abs() + random.normal(size=len(frame))
    assert gap_over_disagreement(fit(frame, max_steps=60), frame) < 0.2


def test_the_ensemble_scores_when_no_shortcut_is_true_enough(fit, users, monkeypatch):
    frame = users(1_000).assign(y=lambda rows: rows["x1"].abs() * rows["t"])
    short = fit(frame, max_steps=60)
    monkeypatch.setattr(distillation, "TOLERANCE", 0)
    whole = fit(frame, max_steps=60)
    assert short.predictor.distilled is not None
    assert whole.predictor.distilled is None
    assert (short.uplift(frame) - whole.uplift(frame))[1].std() < 0.03 * whole.uplift(frame)[1].std()


def test_threads_change_no_score_and_leave_torchs_setting_alone(retention, request):
    world, model = retention
    frame = pd.concat([world.frame] * 2)
    assert len(frame) > scoring.CHUNK_ROWS["cpu"]
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    answers = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        answers.append(pd.concat([model.uplift(frame), model.counterfactual(frame, "sample")], axis=1))
    assert np.allclose(*answers, atol=1e-6)
    with ThreadPoolExecutor() as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 3


SCORE_IN_ODD_PLACES = """
import atexit, multiprocessing, sys, torch
from disco import DiscoModel
from disco.simulate import worlds

def score():
    return len(model.counterfactual(frame))

torch.set_num_threads(2)
model, frame = DiscoModel.load(sys.argv[1]), worlds.revenue(35_000).frame
print(score())
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(score).get(timeout=60))
atexit.register(lambda: print(score()))
"""


def test_scoring_works_after_a_fork_and_at_exit(revenue, tmp_path):
    revenue[1].save(tmp_path)
    printed = subprocess.check_output([sys.executable, "-c", SCORE_IN_ODD_PLACES, tmp_path], text=True)
    assert printed.split() == ["35000"] * 3
