"""What a release stored must open in every later one. Never regenerate these archives: add another."""

import tarfile
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from disco import DiscoModel
from disco.config import load_config
from disco.errors import ConfigError
from disco.model.published import nightly_columns
from disco_pipelines.night import publishing
from disco_pipelines.registry.versions import Registry
from tests.pipelines.driving import Project, restored_from_backup


def saved_model(name: str, folder: Path) -> tuple[DiscoModel, pd.DataFrame]:
    with tarfile.open(Path(__file__).with_name("stored") / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return DiscoModel.load(folder / "model"), pd.read_parquet(folder / "evidence.parquet")


@pytest.fixture(scope="module", params=["0.1.0", "0.2.0", "0.3.0"])
def stored(request, tmp_path_factory) -> Project:
    return restored_from_backup(request.param, tmp_path_factory.mktemp("stored"))


def test_the_published_tables_open(stored):
    manifest = publishing.latest(stored.output)
    assert {name: len(stored.table(name)) for name in manifest.tables} == manifest.rows
    assert set(manifest.tables) == {"scores", "counterfactuals", "assignments"}


def test_the_stored_champion_gives_the_scores_that_it_published(stored, tmp_path):
    registry = Registry(load_config(stored.config))
    champion = registry.champion()
    model = DiscoModel.load(registry.download(champion, tmp_path))
    assert champion.decision.promote
    assert registry.profile(champion) == model.profile
    assert np.allclose(
        model.uplift(stored.current_users())["large"], stored.table("scores")["uplift_large"], atol=1e-5
    )


@pytest.mark.parametrize("name", ["output-0.1.0", "model-0.2.0", "model-0.3.0"])
def test_a_saved_model_gives_the_counterfactuals_that_it_did(name, tmp_path):
    model, frame = saved_model(name, tmp_path)
    assert np.allclose(model.counterfactual(frame), pd.read_parquet(tmp_path / "answers.parquet"), 1e-4, 1e-5)


def test_a_saved_model_keeps_its_histories_intervals_and_costs(tmp_path):
    model, frame = saved_model("model-0.3.0", tmp_path)
    answers = [
        model.counterfactual(frame, history=frame),
        model.uplift_interval(frame).low,
        model.cost(frame),
    ]
    assert np.allclose(np.hstack(answers), pd.read_parquet(tmp_path / "further_answers.parquet"), atol=1e-3)


def test_a_model_from_before_intervals_scores_without_them(tmp_path):
    model, frame = saved_model("model-0.2.0", tmp_path)
    assert {name.partition("_")[0] for name in nightly_columns(model, frame, None, 0)} == {
        "outcome",
        "uplift",
        "personal",
    }
    with pytest.raises(ConfigError, match="Fit it again"):
        model.uplift_interval(frame)


def test_a_registered_model_runs_beside_this_release(stored):
    """Once `disco` is imported, the stored model's entry point runs on this release's modules."""
    source = Registry(load_config(stored.config)).champion().source
    users = stored.current_users().drop(columns=["snapshot_at", "opted_in"])
    served = mlflow.pyfunc.load_model(source).predict(users)
    assert np.allclose(served["uplift_large"], stored.table("scores")["uplift_large"], atol=1e-5)
