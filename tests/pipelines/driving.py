"""Runs the `disco` command as a user would, and reads what it publishes."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cache
from pathlib import Path

import mlflow
import pandas as pd
import psutil

from disco_pipelines.engines import EMBEDDED_RAY, EVERYWHERE

USERS = 6_000
FIRST_NIGHT, LAST_NIGHT = date(2026, 3, 1), date(2026, 3, 6)
STAGES = ["prepare", "validate", "train", "evaluate", "promote", "score", "allocate", "publish"]

DISCO = str(Path(sys.executable).with_name("disco"))
LOOPBACK_ONLY = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@cache
def succeeds(*command: str) -> bool:
    try:
        return subprocess.run(command, capture_output=True, check=False).returncode == 0
    except FileNotFoundError:
        return False


def isolation() -> list[str]:
    """A prefix that leaves a command with no network but loopback, where the system allows that."""
    return LOOPBACK_ONLY if succeeds(*LOOPBACK_ONLY, "true") else []


def user_environment() -> dict[str, str]:
    """Without what this process has set for its own engines, so that the command must see to that itself."""
    ours = {
        *EVERYWHERE,
        *EMBEDDED_RAY,
        "SPARK_LOCAL_IP",
        "RAY_AUTH_TOKEN",
        "MLFLOW_TRACKING_URI",
        "MLFLOW_REGISTRY_URI",
    }
    return {name: value for name, value in os.environ.items() if name not in ours}


def run(*command, expect: int = 0, cwd: Path | None = None) -> str:
    """Returns everything that the command printed."""
    done = subprocess.run(
        [*isolation(), *map(str, command)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=user_environment(),
        cwd=cwd,
        timeout=900,
        check=False,
    )
    assert done.returncode == expect, done.stdout
    assert "Traceback" not in done.stdout
    return done.stdout


def kill_with_children(parent: psutil.Popen) -> None:
    for process in [*parent.children(recursive=True), parent]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    parent.wait()


def stages_in(printed: str) -> list[str]:
    return [line.split()[1] for line in printed.splitlines() if line.startswith(("ok ", "FAIL "))]


@dataclass
class Project:
    config: Path
    output: Path
    name: str = "demo-coupons"

    def disco(self, command: str, *options, as_of: date | None = None, expect: int = 0) -> str:
        return run(
            DISCO, command, self.config, *options, *(["--as-of", as_of] if as_of else []), expect=expect
        )

    def variant(self, old: str, new: str) -> Project:
        """Another config on the same output."""
        text = self.config.read_text()
        assert old in text
        config = self.config.with_name(f"variant-{len(list(self.config.parent.glob('*.toml')))}.toml")
        config.write_text(text.replace(old, new))
        return Project(config, self.output, self.name)

    def copy_to(self, folder: Path) -> Project:
        shutil.copytree(self.output, folder)
        return Project(folder / self.config.name, folder, self.name)

    @property
    def latest(self) -> dict:
        return json.loads((self.output / "latest.json").read_text())

    def table(self, name: str) -> pd.DataFrame:
        return pd.read_parquet(self.output / self.latest["tables"][name]).set_index("user_id").sort_index()

    @property
    def tracking_uri(self) -> str:
        return f"sqlite:///{self.output / 'mlflow.db'}"

    @property
    def client(self) -> mlflow.MlflowClient:
        return mlflow.MlflowClient(self.tracking_uri, self.tracking_uri)

    @property
    def champion(self):
        return self.client.get_model_version_by_alias(self.name, "champion")

    def published_files(self) -> dict[Path, int]:
        files = [self.output / "latest.json", *(self.output / "nights").glob("[!.]*/**/*.*")]
        return {file: file.stat().st_mtime_ns for file in files}

    def current_users(self) -> pd.DataFrame:
        users = pd.read_parquet(self.config.with_name("users.parquet"))
        users = users[users["snapshot_at"] <= date.fromisoformat(self.latest["as_of"])]
        return users.sort_values("snapshot_at").groupby("user_id").tail(1).set_index("user_id").sort_index()


def restored_from_backup(release: str, folder: Path) -> Project:
    """The output of a small demo night, FIRST_NIGHT, which that release wrote somewhere else."""
    with tarfile.open(Path(__file__).with_name("stored") / f"output-{release}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    if (database := folder / "as-written.db").exists():
        database.rename(folder / "mlflow.db")
    return Project(folder / "disco.toml", folder)
