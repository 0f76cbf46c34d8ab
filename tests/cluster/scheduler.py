"""Drives the Airflow that `make install-airflow` installs."""

import sqlite3
import subprocess
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from tests.pipelines.driving import DISCO, isolation, user_environment

CHECKOUT = Path(__file__).parents[2]
AIRFLOW = CHECKOUT / ".venv-airflow" / "bin" / "airflow"
DAG = "disco_nightly"


@dataclass
class Airflow:
    home: Path

    def run(self, *arguments: str, expect: int = 0, **variables: str) -> None:
        settings = {
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__CORE__DAGS_FOLDER": str(CHECKOUT / "infra" / "airflow" / "dags"),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__METRICS__OTEL_ON": "false",
            "AIRFLOW__METRICS__STATSD_ON": "false",
            "AIRFLOW__TRACES__OTEL_ON": "false",
        }
        done = subprocess.run(
            [*isolation(), AIRFLOW, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=user_environment() | settings | variables,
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

    def query(self, sql: str) -> list[tuple]:
        with closing(sqlite3.connect(self.home / "airflow.db")) as database:
            return database.execute(sql).fetchall()
