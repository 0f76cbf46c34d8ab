"""The docs' worked example, and the package as a user installs it."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from disco_pipelines.cli.demo import write_demo
from tests.pipelines.driving import FIRST_NIGHT, Project, run

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]


def test_the_hillstrom_example_recovers_the_experiments_effects(public_data, tmp_path):
    shutil.copy(public_data / "hillstrom.csv", tmp_path)
    config = shutil.copy(CHECKOUT / "examples" / "hillstrom.toml", tmp_path)
    project = Project(Path(config), tmp_path / "out", "hillstrom")

    project.disco("run")

    scores = project.table("scores")
    assert list(scores.index) == list(range(64_000))
    assert scores["uplift_mens_e_mail"].mean() == pytest.approx(0.077, abs=0.015)
    assert scores["uplift_womens_e_mail"].mean() == pytest.approx(0.045, abs=0.015)
    assert len(project.table("counterfactuals")) == 64_000
    assert project.client.get_run(project.champion.run_id).data.metrics["auuc_womens_e_mail"] > 0


def test_an_install_from_a_git_url_runs_a_night_outside_the_checkout(tmp_path):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("Needs a git checkout.")
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin" / "pip", "install", "--no-deps", f"git+{CHECKOUT.as_uri()}"], check=True)
    # The engines are borrowed from this environment. A path file does not bring in the editable install.
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "engines.pth").write_text(sysconfig.get_path("purelib"))
    assert str(packages) in run(
        venv / "bin" / "python", "-c", "import disco; print(disco.__file__)", cwd=tmp_path
    )

    config = write_demo(tmp_path / "elsewhere", FIRST_NIGHT, users=2_500)
    run(venv / "bin" / "disco", "run", config, "--as-of", FIRST_NIGHT, cwd=tmp_path)

    assert json.loads((tmp_path / "elsewhere" / "latest.json").read_text())["promoted"]
