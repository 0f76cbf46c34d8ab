"""Starts the engines. An embedded one listens on loopback only and contacts no other host."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from disco.config.runtime import Ray

# The libraries read these when they are imported.
EVERYWHERE = {
    "DO_NOT_TRACK": "true",
    "GX_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "GOMP_SPINCOUNT": "5000",  # torch's idle threads would spin on cores that other processes need
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # a worker that reports waits for the next check
}
EMBEDDED_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds loopback, on Linux too
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_worker_niceness": "0",  # at the default of 15, workers starve beside other work
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # one process fewer to start
}


def quiet_engines(settings: Ray) -> None:
    """Call before importing an engine. A variable that the user has set keeps its value."""
    for name, value in (EVERYWHERE if settings.address else EVERYWHERE | EMBEDDED_RAY).items():
        os.environ.setdefault(name, value)


@contextmanager
def ray_session(settings: Ray) -> Iterator[None]:
    """Connects to the config's Ray cluster, or starts one that ends with the block."""
    quiet_engines(settings)
    import ray

    # Ray's sockets live here, and their paths must stay short, so TMPDIR will not do.
    with TemporaryDirectory(
        prefix="disco", dir=os.environ.get("RAY_TMPDIR", "/tmp"), ignore_cleanup_errors=True
    ) as scratch:
        try:
            if settings.address:
                ray.init(address=settings.address)
            else:
                _start_embedded_ray(Path(scratch))
            yield
        finally:
            ray.shutdown()


def _start_embedded_ray(scratch: Path) -> None:
    import ray
    from ray._private.utils import get_num_cpus

    # Ray asks the clouds' metadata addresses where it runs, unless it finds this file in HOME.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    home = str(Path.home())
    os.environ["HOME"] = str(scratch)
    try:
        ray.init(
            address="local",
            num_cpus=max(2, int(get_num_cpus())),  # a training worker and the task that feeds it
            include_dashboard=False,
            runtime_env={"env_vars": {"HOME": home}, "worker_process_setup_hook": _set_cluster_address},
            _temp_dir=str(scratch),
        )
    finally:
        os.environ["HOME"] = home


def _set_cluster_address() -> None:
    """Ray Train asks any Ray that it finds whether its controller lives, and stops the workers if not."""
    import ray

    os.environ["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
