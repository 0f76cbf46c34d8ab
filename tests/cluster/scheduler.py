"""Drives the Airflow that `make install-airflow` installs."""

import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import psutil

from tests.cluster.services import HOST, fetch, free_ports, wait_until
from tests.pipelines.driving import DISCO, isolation, kill_with_children, user_environment

CHECKOUT = Path(__file__).parents[2]
AIRFLOW = CHECKOUT / ".venv-airflow" / "bin" / "airflow"
DAG = "disco_nightly"


@dataclass
class Airflow:
    home: Path

    @property
    def environment(self) -> dict[str, str]:
        return user_environment() | {
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__CORE__DAGS_FOLDER": str(CHECKOUT / "infra" / "airflow" / "dags"),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__METRICS__OTEL_ON": "false",
            "AIRFLOW__METRICS__STATSD_ON": "false",
            "AIRFLOW__TRACES__OTEL_ON": "false",
        }

    def run(self, *arguments: str, expect: int = 0, **variables: str) -> None:
        done = subprocess.run(
            [*isolation(), AIRFLOW, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=self.environment | variables,
            timeout=1200,
            check=False,
        )
        assert done.returncode == expect, done.stdout

    def test_night(self, config: Path, night: date, expect: int = 0) -> dict[str, str]:
        """Returns each task's final state."""
        variables = {"AIRFLOW_VAR_DISCO_CONFIG": str(config), "AIRFLOW_VAR_DISCO_COMMAND": DISCO}
        self.run("dags", "test", DAG, str(night), expect=expect, **variables)
        last = "select run_id from dag_run order by id desc limit 1"
        return dict(self.query(f"select task_id, state from task_instance where run_id = ({last})"))

    def backfill(self, first: date, last: date, command: Path, config: Path) -> None:
        """Starts a scheduler and its API server, and returns when the nights have ended."""
        [port] = free_ports(1)
        variables = {
            "AIRFLOW_VAR_DISCO_CONFIG": str(config),
            "AIRFLOW_VAR_DISCO_COMMAND": str(command),
            "AIRFLOW__API__BASE_URL": f"http://{HOST}:{port}",
            "AIRFLOW__CORE__PARALLELISM": "3",
            "AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE": "false",  # or tonight would run too
            "no_proxy": HOST,
        }
        self.run("dags", "reserialize")
        self.run(
            "backfill", "create", "--dag-id", DAG, "--from-date", str(first), "--to-date", f"{last}T23:59"
        )
        self.query(f"update dag set is_paused = false where dag_id = '{DAG}'")
        unfinished = "select 1 from dag_run where run_type = 'backfill' and state in ('queued', 'running')"
        with self._service("api-server", "--apps=execution", f"--host={HOST}", f"--port={port}", **variables):
            wait_until(lambda: fetch(port, "execution/health"))
            with self._service("scheduler", "--skip-serve-logs", **variables):
                wait_until(lambda: not self.query(unfinished))

    @contextmanager
    def _service(self, *arguments: str, **variables: str) -> Iterator[None]:
        service = psutil.Popen([AIRFLOW, *arguments], env=self.environment | variables)
        try:
            yield
        finally:
            kill_with_children(service)

    def query(self, sql: str) -> list[tuple]:
        with closing(sqlite3.connect(self.home / "airflow.db")) as database, database:
            return database.execute(sql).fetchall()
