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

ARCHIVE = Path(__file__).with_name("stored") / "output-0.1.0.tar.xz"


@pytest.fixture(scope="module", params=["0.1.0", "0.2.0"])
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


@pytest.mark.parametrize("name", [ARCHIVE.name, "model-0.2.0.tar.xz"])
def test_a_saved_model_gives_the_counterfactuals_that_it_did(name, tmp_path):
    with tarfile.open(ARCHIVE.with_name(name)) as archive:
        archive.extractall(tmp_path, filter="data")
    frame = pd.read_parquet(tmp_path / "evidence.parquet")
    answers = DiscoModel.load(tmp_path / "model").counterfactual(frame)
    assert np.allclose(answers, pd.read_parquet(tmp_path / "answers.parquet"), atol=1e-5)


def test_a_model_from_before_intervals_scores_without_them(tmp_path):
    with tarfile.open(ARCHIVE.with_name("model-0.2.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    model, frame = DiscoModel.load(tmp_path / "model"), pd.read_parquet(tmp_path / "evidence.parquet")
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
