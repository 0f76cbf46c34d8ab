"""Whole nights on logs in which rules chose who got the coupon."""

from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from tests.pipelines.driving import FIRST_NIGHT, Project, stages_in

pytestmark = pytest.mark.slow

USERS, EFFECT = 20_000, 1.0
CAVEAT = "rest on the features explaining the targeting"
CONFIG = """
name = "rules"
output = "out"
features = ["habit", "tenure", "noise"]

[exposures]
path = "log.parquet"
user_id = "user_id"
treatment = "arm"
control = "none"
outcome = "orders"
random = {random}

[budget]
total = 100000
cost = {{ coupon = 1 }}
"""


def logged(
    folder: Path, random: str, *, hunch: float = 0, in_test: float = 0
) -> tuple[Project, pd.DataFrame]:
    """Regular users get the coupon more often, and new users never. No feature shows the sender's `hunch`."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.random((USERS, 3)), columns=["habit", "tenure", "noise"])
    promise = (log["habit"] + hunch * rng.random(USERS)) / (1 + hunch)
    log["in_test"] = rng.random(USERS) < in_test
    offered = rng.random(USERS) < np.where(log["in_test"], 0.5, (0.1 + 0.8 * promise) * (log["tenure"] > 0.2))
    log["arm"] = np.where(offered, "coupon", "none")
    log["orders"] = rng.poisson(0.2 + 6 * promise + EFFECT * offered)
    log.rename_axis("user_id").reset_index().to_parquet(folder / "log.parquet")
    (folder / "disco.toml").write_text(CONFIG.format(random=random))
    return Project(folder / "disco.toml", folder / "out", "rules"), log


def assert_measured_truly(latest: dict) -> None:
    low, high = (latest["metrics"][f"{end}_effect_coupon"] for end in ("low", "high"))
    assert abs(latest["metrics"]["effect_coupon"] - EFFECT) < 0.75 * (high - low)  # three standard errors


def test_declared_targeting_is_adjusted_for_and_said(tmp_path, monkeypatch):
    """As on a Mac: with every core, and with a GPU that Ray counts and CUDA cannot use."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')
    project, log = logged(tmp_path, "false")
    printed = project.disco("run", as_of=FIRST_NIGHT)
    latest, scores, given = project.latest, project.table("scores"), project.table("assignments")

    assert (latest["findings"]["targeted"], latest["findings"]["outcome_kind"]) == (True, "count")
    for text in (printed, latest["targeting"], (project.output / latest["report"]).read_text()):
        assert CAVEAT in " ".join(text.split())
    assert_measured_truly(latest)
    comparable = scores["comparable_coupon"]
    assert scores["uplift_coupon"][comparable].mean() == pytest.approx(EFFECT, abs=0.15)
    assert comparable[log["tenure"] < 0.15].mean() < 0.05
    assert comparable[log["tenure"] > 0.3].mean() > 0.95
    assert latest["metrics"]["comparable_share_coupon"] == pytest.approx(comparable.mean(), abs=0.03)
    assert ((given["arm"] == "coupon") == comparable)[
        ~given["explored"] & (given["reason"] != "held back")
    ].all()
    assert (given["arm"][~comparable] == "coupon").any()

    mlflow.set_tracking_uri(project.tracking_uri)
    served = mlflow.pyfunc.load_model(project.champion.source).predict(log[["habit", "tenure", "noise"]])
    assert (served["comparable_coupon"] == comparable).mean() > 0.999
    assert stages_in(project.disco("run", as_of=FIRST_NIGHT)) == []


def test_the_random_rows_correct_and_measure_what_the_features_cannot_explain(tmp_path):
    project, log = logged(tmp_path, '"in_test"', hunch=5, in_test=0.1)
    printed = project.disco("run", as_of=FIRST_NIGHT)
    latest, scores = project.latest, project.table("scores")

    assert latest["metrics"]["holdout_rows"] == pytest.approx(log["in_test"].sum() / 5, rel=0.15)
    assert "assigned at random" in latest["targeting"]
    assert CAVEAT not in " ".join(printed.split())
    assert "comparable_coupon" not in scores
    assert scores["uplift_coupon"].mean() == pytest.approx(EFFECT, abs=0.35)  # the hunch alone adds about 1
    assert_measured_truly(latest)
