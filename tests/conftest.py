import os
from itertools import count
from pathlib import Path

import pytest

from disco.config import Config, Ray
from disco_pipelines.engines import quiet_engines, ray_session

quiet_engines(Ray())  # before any test module imports an engine


@pytest.fixture(scope="session")
def ray_engine():
    with ray_session(Ray()):
        yield


@pytest.fixture(scope="session")
def public_data() -> Path:
    if not os.environ.get("DISCO_DATA"):
        pytest.skip("Set DISCO_DATA to the folder that holds the public data sets.")
    return Path(os.environ["DISCO_DATA"]).resolve()


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from disco_jobs.session import spark_session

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
    from tests.jobs.nights import Night

    numbers = count()
    return lambda *tables, **settings: Night(
        spark, tmp_path_factory.mktemp(f"night{next(numbers)}-"), *tables, **settings
    )
