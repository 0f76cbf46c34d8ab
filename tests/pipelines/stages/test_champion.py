"""Which model scores, as challengers lose, fail, are forced through and are rolled back."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from tests.pipelines.driving import FIRST_NIGHT, STAGES, USERS, Project, stages_in

pytestmark = pytest.mark.slow

TONIGHT = FIRST_NIGHT + timedelta(days=1)


@pytest.fixture
def project(first_night, tmp_path) -> Project:
    return first_night.copy_to(tmp_path / "project").variant("workers = 2", "workers = 1")


def test_a_losing_challenger_can_be_forced_through_and_rolled_back(project):
    weak = project.variant("[train]", "[model]\nmax_steps = 20\n[train]")
    weak.disco("run", as_of=TONIGHT)
    assert (weak.latest["as_of"], weak.latest["model_version"], weak.latest["promoted"]) == (
        str(TONIGHT),
        1,
        False,
    )
    assert weak.client.get_model_version_by_alias(weak.name, "challenger").tags["decision"] == "rejected"

    weak.disco("promote", "--force", as_of=TONIGHT)
    assert (weak.champion.version, weak.champion.tags["decision"]) == (2, "forced")
    assert "Overridden" in weak.champion.tags["reasons"]
    assert stages_in(weak.disco("publish", as_of=TONIGHT)) == ["score", "allocate", "publish"]
    assert set(weak.table("scores")["model_version"]) == {2}

    weak.disco("rollback")
    assert weak.champion.version == 1
    assert stages_in(weak.disco("run", as_of=TONIGHT)) == ["publish"]
    assert set(weak.table("scores")["model_version"]) == {1}
    assert "rolled back" in weak.latest["reasons"][0]
    assert "no earlier champion" in weak.disco("rollback", expect=1)

    (weak.output / "users.parquet").touch()  # as if another team had written to it since
    assert stages_in(weak.disco("promote", "--force", as_of=TONIGHT)) == ["promote"]
    assert stages_in(weak.disco("publish", "--same-input", as_of=TONIGHT)) == ["publish"]
    assert stages_in(weak.disco("prepare", as_of=TONIGHT)) == ["prepare"]


def test_allowing_a_check_needs_no_new_tables_and_a_rollback_checks_drift_again(project):
    users = pd.read_parquet(project.output / "users.parquet")
    users.assign(orders_90d=users["orders_90d"] * 1000).to_parquet(project.output / "users.parquet")
    assert "drift:orders_90d" in project.disco("validate", as_of=TONIGHT, expect=3)
    allowed = project.variant("[train]", '[gate]\nallow = ["drift"]\n[model]\nmax_steps = 20\n[train]')
    assert "nothing to force" in allowed.disco("promote", "--force", as_of=TONIGHT, expect=2)
    assert stages_in(allowed.disco("promote", as_of=TONIGHT)) == STAGES[1:5]
    allowed.disco("promote", "--force", as_of=TONIGHT)

    tomorrow = TONIGHT + timedelta(days=1)
    project.disco("validate", as_of=tomorrow)
    project.disco("rollback")
    assert "drift:orders_90d" in project.disco("score", as_of=tomorrow, expect=3)


def test_the_champion_scores_when_the_exposures_are_refused(project):
    exposures = pd.read_parquet(project.output / "exposures.parquet")
    exposures.loc[:9, "retained"] = None
    exposures.to_parquet(project.output / "exposures.parquet")

    printed = project.disco("run", as_of=TONIGHT, expect=3)

    assert "retained" in printed
    assert (project.latest["as_of"], project.latest["model_version"]) == (str(TONIGHT), 1)
    assert len(project.table("scores")) == len(project.table("assignments")) == USERS
    assert "counterfactuals" not in project.latest["tables"]
    assert "failed. Training failed, so the champion" in project.disco("status")


def test_the_champion_scores_when_training_fails_between_separate_stages(project):
    starved = project.variant("workers = 1", 'workers = 64\ndevice = "gpu"')
    assert "needs a GPU" in starved.disco("train", as_of=TONIGHT, expect=2)
    assert "Training failed" in starved.disco("publish", as_of=TONIGHT, expect=2)
    assert (starved.latest["as_of"], starved.latest["model_version"]) == (str(TONIGHT), 1)
    assert len(starved.table("counterfactuals")) == USERS


def test_a_backfill_uses_no_later_model_and_moves_nothing(project):
    before, earlier = project.latest, FIRST_NIGHT - timedelta(days=7)
    assert "backfill" in project.disco("run", as_of=earlier)
    assert project.latest == before
    assert project.champion.version == 1
    [scores] = project.output.glob(f"nights/{earlier}-*/scores")
    assert set(pd.read_parquet(scores)["model_version"]) == {2}
    assert stages_in(project.disco("run", as_of=earlier)) == []


def test_numeric_offers_without_ids_replace_a_champion_that_may_have_seen_the_holdout(project):
    random = np.random.default_rng(0)
    log = project.current_users().reset_index(drop=True)
    log["discount"] = random.choice([0, 2, 3.5, 5], len(log))
    # Each dose has exactly its true rate: free draws from so few rows miss the effect by as much as 0.05.
    draws = pd.Series(random.random(len(log))).groupby(log["discount"]).rank(pct=True)
    log["retained"] = draws <= 0.3 + 0.04 * log["discount"]
    log.to_parquet(project.output / "doses.parquet")
    head = project.config.read_text().partition("[exposures]")[0]
    project.config.write_text(
        f"""{head}
        [exposures]
        path = "doses.parquet"
        treatment = "discount"
        control = 0
        outcome = "retained"
        [offers]
        small = 2
        large = 5
        [budget]
        total = 5000
        cost = {{ small = 2, large = 5 }}
        """
    )

    project.disco("run", as_of=TONIGHT)

    assert project.latest["promoted"]
    assert "improvement_on_champion" not in project.latest["metrics"]
    assert "may have trained on any of tonight's held-out users" in project.latest["reasons"][0]
    assert project.table("scores")["uplift_large"].mean() == pytest.approx(0.2, abs=0.05)
    assert len(project.table("counterfactuals")) == USERS
    assert set(project.table("assignments")["discount"]) == {0, 2, 5}
