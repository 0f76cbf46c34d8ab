import os
from pathlib import Path

import ray


def test_embedded_workers_have_the_users_home_and_know_their_own_cluster(ray_engine):
    seen = ray.get(ray.remote(lambda: (Path.home(), os.environ["RAY_ADDRESS"])).remote())
    assert seen == (Path.home(), ray.get_runtime_context().gcs_address)
