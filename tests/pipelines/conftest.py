import os

import pytest
from filelock import FileLock

from disco_pipelines.cli.demo import write_demo
from tests.pipelines.driving import FIRST_NIGHT, LAST_NIGHT, USERS, Project


@pytest.fixture(scope="session")
def first_night(tmp_path_factory) -> Project:
    """A small platform with one night published by two training workers. Tests work on copies of it."""
    own = tmp_path_factory.getbasetemp()
    # Under xdist, the first worker to ask runs the night for all of them.
    shared = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "first"
    project = Project(shared / "disco.toml", shared)
    with FileLock(shared.with_suffix(".lock")):
        if not project.config.exists():
            config = write_demo(shared, LAST_NIGHT, USERS)
            config.write_text(config.read_text().replace("20000", "5000") + "\n[train]\nworkers = 2\n")
        if not (shared / "latest.json").exists():
            project.disco("run", as_of=FIRST_NIGHT)
    return project.copy_to(own / "first-copy")
