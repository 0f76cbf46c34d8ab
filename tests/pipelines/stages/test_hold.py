"""Several nights in a folder that release 0.2.0 wrote elsewhere, whose champion's list turns harmful."""

import shutil
import sys
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from tests.pipelines.driving import FIRST_NIGHT, Project, restored_from_backup, run, stages_in

pytestmark = pytest.mark.slow

SECOND, THIRD, FOURTH = (FIRST_NIGHT + timedelta(days) for days in (1, 2, 3))


def log_outcomes(project: Project, control: float, offer: float, gaps: int = 0) -> None:
    log = pd.read_parquet(project.output / "exposures.parquet")
    log = log[log["assigned_at"] <= FIRST_NIGHT - timedelta(7)]  # everyone would wait for the later rounds
    rates = np.where(log["coupon"] == "none", control, offer)
    log["retained"] = 1.0 * (np.random.default_rng(0).random(len(log)) < rates)
    log.loc[log.index < gaps, "retained"] = None
    log.to_parquet(project.output / "exposures.parquet")


def targeted(project: Project) -> int:
    return len(project.table("assignments").query("arm != 'none' and not explored"))


def assert_withheld(project: Project, printed: str) -> None:
    latest, given = project.latest, project.table("assignments").query("eligible")
    assert targeted(project) == 0
    assert (given["propensity"] == np.where(given["explored"], 0.25, 1)).all()
    assert 0 < given["expected_cost"].sum() < 0.1 * latest["budget"]["total"]
    assert (latest["hold"]["cause"], latest["hold"]["since"]) == ("harm", str(SECOND))
    for text in (printed, " ".join(latest["warnings"]), (project.output / latest["report"]).read_text()):
        assert "withheld" in text
        assert "did harm" in text


def test_a_harmful_list_is_withheld_until_a_model_is_measured_to_help(tmp_path):
    project = restored_from_backup("0.2.0", tmp_path / "project")
    assert "version 1" in project.disco("status")
    project.client.delete_run(project.champion.run_id)
    store = ["--backend-store-uri", project.tracking_uri, "--tracking-uri", project.tracking_uri]
    run(sys.executable, "-m", "mlflow", "gc", *store, cwd=tmp_path)
    shutil.rmtree(project.output / "nights")
    assert "have been deleted" in project.disco("status")

    # A night without training measures the champion, which has no verdict yet.
    log_outcomes(project, control=0.9, offer=0.1)
    assert_withheld(project, project.disco("publish", as_of=SECOND, expect=4))
    assert (project.latest["name"], project.latest["model_version"]) == (project.name, 1)
    shutil.rmtree(project.output / project.latest["tables"]["assignments"])
    assert_withheld(project, project.disco("publish", as_of=SECOND, expect=4))

    # Nothing can be measured, the budget is new, and only the registry remembers.
    for folder in ("work", "logs", "nights"):
        shutil.rmtree(project.output / folder)
    log_outcomes(project, control=0.1, offer=0.9, gaps=10)
    project = project.variant("total = 1500", "total = 1000")
    assert_withheld(project, project.disco("run", as_of=THIRD, expect=3))
    assert f"on hold since {SECOND}" in project.disco("status")

    log_outcomes(project, control=0.1, offer=0.9)
    project.client.delete_experiment("1")
    project.disco("run", as_of=FOURTH)
    assert (project.latest["model_version"], project.latest["hold"]) == (2, None)
    assert targeted(project) > 100

    # The old champion's list would gain now, but it is badly calibrated, so nothing has cleared it.
    assert "on hold" in project.disco("rollback")
    assert_withheld(project, project.disco("run", as_of=FOURTH, expect=4))
    assert stages_in(project.disco("run", as_of=FOURTH, expect=4)) == []

    shorter = project.variant("outcome_window_days = 7", "outcome_window_days = 5")
    assert "predicts another outcome" in shorter.disco("publish", as_of=FOURTH, expect=1)
    shorter.disco("run", as_of=FOURTH)
    assert (shorter.latest["model_version"], shorter.latest["hold"]) == (3, None)
    assert "another outcome" in shorter.latest["reasons"][0]
