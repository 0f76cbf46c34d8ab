import pytest

from disco_pipelines.cli.demo import write_demo
from tests.pipelines.driving import FIRST_NIGHT, LAST_NIGHT, USERS, Project


@pytest.fixture(scope="session")
def first_night(tmp_path_factory) -> Project:
    """A small platform with one night published by two training workers. Tests work on copies of it."""
    config = write_demo(tmp_path_factory.mktemp("first"), LAST_NIGHT, USERS)
    config.write_text(config.read_text().replace("20000", "5000") + "\n[train]\nworkers = 2\n")
    project = Project(config, config.parent)
    project.disco("run", as_of=FIRST_NIGHT)
    return project
