from itertools import count

import pytest

from disco.config import Config
from disco_jobs.session import spark_session
from tests.tables.nights import Night


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    exposures = {"path": "unused", "treatment": "t", "control": "c", "outcome": "y"}
    conf = {
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    config = Config(name="tests", output="out", features=["x"], exposures=exposures, spark={"conf": conf})
    with spark_session(config, tmp_path_factory.mktemp("spark") / "spark.log") as session:
        yield session


@pytest.fixture(scope="session")
def night(spark, tmp_path_factory):
    """Prepares a night from frames or files, each time in a new folder."""
    numbers = count()
    return lambda *tables, **settings: Night(
        spark, tmp_path_factory.mktemp(f"night{next(numbers)}-"), *tables, **settings
    )
