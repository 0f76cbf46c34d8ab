"""Runs a night of DiscoModel at 02:00 UTC, with a task for each stage.

Set two Airflow Variables: `disco_config`, the config's absolute path, and `disco_command`, the path of
`disco` if it is not on PATH. Airflow's own environment needs none of the pipeline's packages.
"""

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.sensors.python import PythonSensor
from airflow.sdk import DAG, chain
from airflow.timetables.trigger import CronTriggerTimetable  # airflow.sdk has it only from 3.2


def no_night_is_under_way(ti: Any) -> bool:
    """Whether every run that has started is still at this task."""
    waiting = ti.get_ti_count(ti.dag_id, task_ids=[ti.task_id], states=["scheduled", "queued", "running"])
    return ti.get_dr_count(ti.dag_id, states=["running"]) <= waiting


def stage(name: str, trigger_rule: str = "all_success") -> BashOperator:
    # Other teams' tables may grow during the night, which must not send a later task back to the start.
    same_input = "" if name == "prepare" else " --same-input"
    return BashOperator(
        task_id=name,
        # The values travel in the environment, so that the shell never reads them as code.
        bash_command=f'exec "$DISCO" {name} "$CONFIG" --as-of "$AS_OF"{same_input}',
        env={
            "DISCO": "{{ var.value.get('disco_command', 'disco') }}",
            "CONFIG": "{{ var.value.disco_config }}",
            # A run that is triggered by hand may have no logical date.
            "AS_OF": "{{ (dag_run.logical_date or dag_run.run_after) | ds }}",
        },
        append_env=True,
        trigger_rule=trigger_rule,
        execution_timeout=timedelta(hours=6),  # Spark and Ray wait for ever for workers that never come
        do_xcom_push=False,
    )


with DAG(
    "disco_nightly",
    schedule=CronTriggerTimetable("0 2 * * *", timezone="UTC"),
    catchup=False,
    max_active_runs=1,  # one command at a time may use an output folder
    doc_md=__doc__,
):
    # A backfill ignores max_active_runs, so its runs queue here, and pass one at a time.
    turn = PythonSensor(
        task_id="wait_for_turn",
        python_callable=no_night_is_under_way,
        poke_interval=5,
        max_active_tis_per_dag=1,
    )
    stages = [  # in the order of disco_pipelines/stages/table.py, which a test compares them with
        stage("prepare"),
        stage("validate"),
        stage("train"),
        stage("evaluate"),
        stage("promote"),
        # The champion scores even if no challenger came of tonight. The stage itself refuses bad input.
        stage("score", trigger_rule="all_done"),
        stage("allocate"),
        stage("publish"),
    ]
    chain(turn, *stages)
    # Airflow judges a run by its last tasks alone, so this one fails the run if any stage failed.
    stages >> EmptyOperator(task_id="all_stages_passed")
