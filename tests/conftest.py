import os
from pathlib import Path

import pytest

from disco.config.runtime import Ray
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
