"""Runs a night of DiscoModel at 02:00 UTC, with a task for each stage.

Set two Airflow Variables: `disco_config`, the config's absolute path, and `disco_command`, the path of
`disco` if it is not on PATH. Airflow's own environment needs none of the pipeline's packages.
"""

from datetime import timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, CronTriggerTimetable, chain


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
    chain(*stages)
    # Airflow judges a run by its last tasks alone, so this one fails the run if any stage failed.
    stages >> EmptyOperator(task_id="all_stages_passed")
