import os
import sys
from itertools import count
from pathlib import Path

import pytest

from disco.config import Config, Ray
from disco_pipelines.engines import quiet_engines, ray_session

quiet_engines(Ray())  # before any test module imports an engine
if "PYTEST_XDIST_WORKER" in os.environ:  # the other cores are busy, and threads would only wait for them
    for library in ("OMP", "OPENBLAS"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")


@pytest.fixture(scope="module", autouse=True)
def _own_import_path():
    """MLflow puts a loaded model's copy of `disco` first on the path, which spawned processes inherit."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        yield


@pytest.fixture(scope="session")
def ray_engine():
    """Ray, whose workers take even the smallest table."""
    with ray_session(Ray()), pytest.MonkeyPatch.context() as patch:
        patch.setattr("disco_pipelines.distributed.batches.FEW_ROWS", 0)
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
