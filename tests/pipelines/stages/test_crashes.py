"""Kills each kind of process in the middle of a night, and breaks its writes."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import date, timedelta
from pathlib import Path

import psutil
import pytest

from tests.pipelines.driving import (
    FIRST_NIGHT,
    STAGES,
    USERS,
    Project,
    isolation,
    stages_in,
    user_environment,
)

pytestmark = pytest.mark.slow

TONIGHT = FIRST_NIGHT + timedelta(days=1)
# The driver would score tables this small by itself, and leave no worker to kill.
DISCO_ON_WORKERS = """
from disco.config import Ray
from disco_pipelines import cli, engines
engines.quiet_engines(Ray())
from disco_pipelines.distributed import batches
batches.FEW_ROWS = 0
cli.main()
"""


@pytest.fixture
def project(first_night, tmp_path) -> Project:
    """Tonight's challenger is due to replace the champion, so the registry changes too."""
    return first_night.copy_to(tmp_path / "project").variant(
        "[train]", "[promotion]\nmax_age_days = 0\n[train]"
    )


@contextmanager
def running(project: Project, as_of: date) -> Iterator[psutil.Popen]:
    command = [
        *isolation(),
        sys.executable,
        "-c",
        DISCO_ON_WORKERS,
        "run",
        project.config,
        "--as-of",
        str(as_of),
    ]
    with psutil.Popen(
        command, env=user_environment(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as driver:
        try:
            yield driver
        finally:
            with suppress(psutil.NoSuchProcess):
                driver.kill()


def wait_for(driver: psutil.Popen, look: Callable, pause: float = 0.05):
    deadline = time.monotonic() + 600
    while not (found := look()):
        assert driver.poll() is None, driver.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(pause)
    return found


def stages_started(project: Project) -> list[str]:
    log = project.output / "logs" / f"{TONIGHT}.log"
    lines = log.read_text().splitlines() if log.exists() else []
    return [line.split()[-2] for line in lines if " disco: " in line]


def worker(driver: psutil.Popen, title: str) -> psutil.Process | None:
    for child in driver.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if title in " ".join(child.cmdline()[:1]):
                return child
    return None


def is_under_way(project: Project, stage: str) -> bool:
    """A stage that writes files is caught after the first of them."""
    written = {
        "prepare": "prepare/*/*.parquet",
        "train": "train-*/checkpoints/checkpoint_*/*",
        "score": "score-*/scores/*.parquet",
    }
    work = project.output / "work"
    return stage in stages_started(project) and (
        stage not in written or any(work.glob(f"{TONIGHT}-*/{written[stage]}"))
    )


def is_agent(process: psutil.Process) -> bool:
    """Ray's agents write no results, and take a minute to see that their node is gone."""
    with suppress(psutil.NoSuchProcess):
        return "agent" in " ".join(process.cmdline()[:3]).lower()
    return False


def assert_all_end(processes: list[psutil.Process]) -> None:
    deadline = time.monotonic() + 120
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, process.cmdline()
                time.sleep(0.1)


def assert_published(project: Project, as_of: date, version: int) -> None:
    assert (project.latest["as_of"], project.latest["model_version"]) == (str(as_of), version)
    assert len(project.latest["tables"]) == 3
    for name in project.latest["tables"]:
        table = project.table(name)
        assert len(table) == table.index.nunique() == USERS
        assert set(table["model_version"]) == {version}


def test_a_driver_killed_in_each_stage_leaves_the_last_result_and_resumes(project):
    before, engines = project.published_files(), []
    for stage in STAGES:
        with running(project, TONIGHT) as driver:
            wait_for(driver, lambda stage=stage: is_under_way(project, stage), pause=0.005)
            engines += driver.children(recursive=True)
            driver.kill()
        assert_all_end([process for process in engines if not is_agent(process)])
        assert stages_started(project)[-1] == stage
        assert project.published_files() == before
        assert_published(project, FIRST_NIGHT, version=1)
    assert "interrupted" in project.disco("status")

    project.disco("run", as_of=TONIGHT)

    assert stages_started(project) == [stage for stage in STAGES for _ in ("killed", "finished")]
    assert_published(project, TONIGHT, version=2)
    assert len(project.client.search_model_versions()) == 2
    assert project.champion.tags["replaces"] == "1"
    assert_all_end(engines)


def test_killed_workers_are_replaced_and_a_failed_write_is_survived(project):
    before = project.published_files()
    full_disk = project.output / ".latest.json.partial"
    full_disk.symlink_to(Path("/dev/full"))

    with running(project, TONIGHT) as driver:
        wait_for(
            driver,
            lambda: len(list(project.output.glob(f"work/{TONIGHT}-*/train-*/checkpoints/checkpoint_*/"))) > 1,
        )
        wait_for(driver, lambda: worker(driver, "RayTrainWorker")).kill()
        wait_for(driver, lambda: stages_started(project)[-1] == "score")
        wait_for(driver, lambda: worker(driver, "MapBatches"), pause=0.001).kill()
        printed = driver.communicate()[0]

    assert (driver.returncode, stages_in(printed)) == (1, STAGES), printed
    assert "No space left on device" in printed
    assert before.items() <= project.published_files().items()
    assert_published(project, FIRST_NIGHT, version=1)
    [history] = project.output.glob(f"work/{TONIGHT}-*/train-*/history.jsonl")
    rounds = [json.loads(line)["round"] for line in history.read_text().splitlines()]
    assert rounds.count(rounds[0]) == 1, "training must resume from its checkpoint"

    full_disk.unlink()
    assert stages_in(project.disco("run", as_of=TONIGHT)) == ["publish"]
    assert_published(project, TONIGHT, version=2)
