import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from disco_pipelines.cli.demo import write_demo
from tests.cluster.scheduler import AIRFLOW, Airflow
from tests.cluster.services import Cluster, running_cluster
from tests.pipelines.driving import FIRST_NIGHT, USERS, Project


def small_platform(folder: Path) -> Project:
    """The same tables and config each time, with no addresses."""
    config = write_demo(folder, FIRST_NIGHT, USERS)
    config.write_text(config.read_text().replace("20000", "5000") + "\n[train]\nworkers = 2\n")
    return Project(config, folder)


@dataclass
class ClusterNight:
    project: Project
    printed: str


@dataclass
class ScheduledNight:
    project: Project
    tasks: dict[str, str]


@pytest.fixture(scope="module")
def cluster() -> Iterator[Cluster]:
    # Debian keeps PostgreSQL's server programs off PATH.
    folders = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]]
    initdb = shutil.which("initdb", path=os.pathsep.join(folders))
    if initdb is None:
        pytest.fail("PostgreSQL's server is needed: `apt-get install postgresql`, or put initdb on PATH.")
    with running_cluster(Path(initdb).resolve().parent) as started:
        yield started


@pytest.fixture(scope="module")
def cluster_night(cluster, tmp_path_factory) -> ClusterNight:
    project = small_platform(tmp_path_factory.mktemp("cluster"))
    with project.config.open("a") as config:
        config.write(
            f'[spark]\nmaster = "{cluster.spark_master}"\n'
            f'[ray]\naddress = "{cluster.ray_address}"\n'
            f'[mlflow]\ntracking_uri = "{cluster.tracking_uri}"\n'
        )
    return ClusterNight(project, cluster.disco("run", project.config, "--as-of", FIRST_NIGHT))


@pytest.fixture(scope="session")
def airflow(tmp_path_factory) -> Airflow:
    if not AIRFLOW.exists():
        pytest.fail("Airflow is needed: `make install-airflow`.")
    scheduler = Airflow(tmp_path_factory.mktemp("airflow"))
    scheduler.run("db", "migrate")
    return scheduler


@pytest.fixture(scope="session")
def airflow_night(airflow, tmp_path_factory) -> ScheduledNight:
    """On embedded engines, in a folder whose name a shell would misread."""
    project = small_platform(tmp_path_factory.mktemp("scheduled") / "the team's $offers")
    return ScheduledNight(project, airflow.test_night(project.config, FIRST_NIGHT))
