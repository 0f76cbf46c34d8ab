"""The DAG under `airflow dags test`, with the real stages."""

import json
from datetime import timedelta

import pytest

from tests.cluster.scheduler import DAG
from tests.pipelines.driving import FIRST_NIGHT, STAGES

pytestmark = pytest.mark.cluster


def test_the_dag_runs_a_night_with_a_task_for_each_stage(airflow, airflow_night):
    project = airflow_night.project
    assert airflow_night.tasks == dict.fromkeys(["wait_for_turn", *STAGES, "all_stages_passed"], "success")
    assert project.latest["as_of"] == str(FIRST_NIGHT)
    assert project.latest["promoted"]
    assert list(project.table("assignments").index) == list(project.current_users().index)


def test_the_dag_is_scheduled_nightly_and_one_night_at_a_time(airflow, airflow_night):
    [(stored,)] = airflow.query(f"select data from serialized_dag where dag_id = '{DAG}' limit 1")
    dag = json.loads(stored)["dag"]
    assert dag["timetable"]["__var"]["expression"] == "0 2 * * *"
    assert (dag["max_active_runs"], dag["catchup"]) == (1, False)


def test_when_training_fails_the_champion_is_published_and_the_run_fails(airflow, airflow_night):
    # The working files are tied to the tables' paths, so only the output moves.
    original = airflow_night.project
    project = original.copy_to(original.output.with_name("second attempt"))
    moved = original.variant('output = "."', f'output = "{project.output}"')
    config = moved.variant("workers = 2", 'workers = 99\ndevice = "gpu"').config

    tasks = airflow.test_night(config, FIRST_NIGHT, expect=1)

    assert tasks == {
        "wait_for_turn": "success",
        "prepare": "success",
        "validate": "success",
        "train": "failed",
        "evaluate": "upstream_failed",
        "promote": "upstream_failed",
        "score": "success",
        "allocate": "success",
        "publish": "failed",
        "all_stages_passed": "upstream_failed",
    }
    assert project.latest["model_version"] == original.latest["model_version"]
    assert not project.latest["promoted"]
    assert "Training failed" in project.latest["warnings"][0]


def test_a_backfill_runs_one_night_at_a_time(airflow, tmp_path):
    """Under a real scheduler. The command only notes that it was called."""
    calls, command = tmp_path / "calls", tmp_path / "disco"
    command.write_text('#!/bin/sh\necho "$4 $1" >> "$2"\n')
    command.chmod(0o755)
    nights = FIRST_NIGHT - timedelta(days=2), FIRST_NIGHT - timedelta(days=1)

    airflow.backfill(*nights, command, config=calls)

    assert calls.read_text().splitlines() == [f"{night} {stage}" for night in nights for stage in STAGES]
