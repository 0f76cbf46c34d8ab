"""`disco.evaluate` and `disco explain` agree with what a night published."""

import shutil

import numpy as np
import pandas as pd
import pytest

import disco
from disco import DiscoModel
from disco.config import load_config
from disco.data import columns
from disco.errors import DataError
from disco_pipelines.cli.explain import describe_user
from disco_pipelines.registry.versions import Registry


@pytest.fixture(scope="module")
def champion(first_night, tmp_path_factory):
    registry = Registry(load_config(first_night.config))
    return DiscoModel.load(registry.download(registry.champion(), tmp_path_factory.mktemp("champion")))


@pytest.fixture(scope="module")
def held_out(first_night):
    [folder] = first_night.output.glob("work/*/prepare/exposures")
    return pd.read_parquet(folder, filters=[(columns.HOLDOUT, "==", True)])


def test_evaluate_gives_the_nights_figures_on_its_rows(first_night, champion, held_out):
    assert disco.evaluate(champion, held_out).metrics == pytest.approx(
        first_night.latest["metrics"], abs=1e-6
    )


def test_a_users_own_frame_of_those_rows_gives_them_too(first_night, champion, held_out):
    names = {
        "user_id": "user_id",
        "time": "assigned_at",
        "arm": "coupon",
        "outcome": "retained",
        "propensity": "propensity",
    }
    frame = held_out.rename(columns={columns.PREFIX + old: new for old, new in names.items()})
    found = disco.evaluate(champion, frame[[*names.values(), *champion.features]]).metrics
    assert found == pytest.approx(first_night.latest["metrics"], abs=1e-6)


def test_scores_hold_the_models_intervals(first_night, champion):
    scores, interval = first_night.table("scores"), champion.uplift_interval(first_night.current_users())
    assert np.allclose(scores["low_uplift_large"], interval.low["large"], atol=1e-4)
    assert np.allclose(scores["high_uplift_large"], interval.high["large"], atol=1e-4)


def test_explain_tells_each_kind_of_user_why(first_night):
    config, given = load_config(first_night.config), first_night.table("assignments")
    best = given[~given["explored"]]["expected_gain"].idxmax()
    said = first_night.disco("explain", best)
    assert f"They got {given['arm'][best]!r}. The list gains most by giving it to them." in said
    assert all(
        part in said for part in ("The runner-up was", "for budget.total", "95% interval", "the average user")
    )
    for reason, words in {
        "not eligible": "They got no offer. They are not eligible.",
        "budget": "budget.total gains more",
        "held back": "held back at random",
    }.items():
        assert words in describe_user(config, str(given.index[given["reason"] == reason][0]))
    with pytest.raises(DataError, match="No user 'nobody' was scored"):
        describe_user(config, "nobody")


def test_explain_keeps_to_the_nights_own_limits(first_night):
    config, user = load_config(first_night.config), str(first_night.table("scores").index[0])
    edits = {"guardrails": {}, "min_return": 5, "by": "city", "totals": {"port": 1}}
    edited = config.model_copy(update={"budget": config.budget.model_copy(update=edits)})
    assert describe_user(edited, user) == describe_user(config, user)


def test_explain_needs_the_work_folder_only_for_the_features(first_night, tmp_path):
    project = first_night.copy_to(tmp_path / "tidied")
    shutil.rmtree(project.output / "work")
    said = describe_user(load_config(project.config), str(project.table("scores").index[0]))
    assert "They got" in said
    assert "no longer in the work folder" in said
