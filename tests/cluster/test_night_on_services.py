"""A night on a Ray cluster, a Spark master and an MLflow server, judged by those services' own records."""

from contextlib import suppress

import pandas as pd
import psutil
import pytest

from disco.config import load_config
from disco.errors import DiscoError
from disco_pipelines.registry.versions import Registry
from tests.cluster.services import ACCOUNT, HOST
from tests.pipelines.driving import FIRST_NIGHT, STAGES, stages_in

pytestmark = pytest.mark.cluster


def files_holding(secret: str, folder) -> list[str]:
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".toml")
    return [str(file) for file in files if secret.encode() in file.read_bytes()]


def test_every_stage_runs_and_every_user_is_published_once(cluster_night):
    project = cluster_night.project
    assert stages_in(cluster_night.printed) == STAGES
    assert project.latest["promoted"]
    for table in ("scores", "assignments"):
        assert list(project.table(table).index) == list(project.current_users().index)


def test_sparks_worker_prepared_the_tables(cluster, cluster_night):
    [application] = cluster.spark_state()["completedapps"]
    assert (application["name"], application["state"]) == ("disco demo-coupons", "FINISHED")
    [log] = (cluster.folder / "executors" / application["id"]).glob("*/stderr")
    assert "exposures.parquet" in log.read_text()
    assert "Finished task" in log.read_text()


def test_each_ray_node_ran_a_training_worker_and_their_weights_agree(cluster, cluster_night):
    workers = [actor for actor in cluster.ray_actors() if "RayTrainWorker" in actor["ActorClassName"]]
    assert len({worker["Address"]["NodeID"] for worker in workers}) == len(workers) == 2
    [digests] = cluster.query("select value from tags where key = 'weights'")
    first, second = digests.split()
    assert first == second


def test_a_gpu_that_cuda_cannot_use_is_passed_over(cluster_night):
    log = cluster_night.project.output / "logs" / f"{FIRST_NIGHT}.log"
    assert "Training on CPUs, because CUDA cannot use Ray's GPUs" in log.read_text()


def test_a_model_name_that_belongs_to_another_account_is_refused(cluster, cluster_night, monkeypatch):
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):  # connecting sets them
        monkeypatch.setenv(name, "")
    monkeypatch.setenv("no_proxy", HOST)
    cluster.as_admin("registered-models/create", name="taken")
    registry = Registry(load_config(cluster_night.project.variant("demo-coupons", "taken").config))
    with pytest.raises(DiscoError, match="that this account may not read"):
        registry.register(None, None, "", FIRST_NIGHT, "user_id")


def test_mlflows_server_holds_the_run_the_champion_and_the_files(cluster, cluster_night):
    project = cluster_night.project
    assert cluster.query("select name, status from runs") == [f"{FIRST_NIGHT}|FINISHED"]
    champion = cluster.query("select name, version from registered_model_aliases where alias = 'champion'")
    assert champion == [f"{project.name}|{project.latest['model_version']}"]
    [auuc] = cluster.query("select value from latest_metrics where key = 'auuc_small'")
    assert float(auuc) == pytest.approx(project.latest["metrics"]["auuc_small"])
    stored = {file.name for file in (cluster.folder / "artifacts").rglob("*")}
    assert {"MLmodel", "report.html", "validation.json"} <= stored
    assert not {"mlflow.db", "mlartifacts"} & {file.name for file in project.output.iterdir()}


def test_the_password_reaches_no_log_report_or_record(cluster, cluster_night):
    password, project = cluster.mlflow_password, cluster_night.project
    assert password in project.config.read_text()
    assert password not in cluster_night.printed + cluster.disco("status", project.config)
    assert files_holding(password, project.output) == []
    # The artifact store, and the logs of Ray, Spark, PostgreSQL and MLflow.
    assert files_holding(password, cluster.folder) == []
    records = cluster.database_dump()
    assert project.name in records
    assert password not in records


def test_a_wrong_password_stops_the_night_and_is_not_repeated(cluster, cluster_night):
    wrong, project = "not-the-password-7f3a", cluster_night.project
    config, published = project.variant(cluster.mlflow_password, wrong).config, project.published_files()

    printed = cluster.disco("run", config, "--as-of", FIRST_NIGHT, expect=1)

    assert "authenticat" in printed
    assert wrong not in printed
    assert files_holding(wrong, project.output) == []
    assert project.published_files() == published


def test_the_password_can_stay_out_of_the_config(cluster, cluster_night):
    config = cluster_night.project.variant(f"{ACCOUNT}:{cluster.mlflow_password}@", "").config
    account = {"MLFLOW_TRACKING_USERNAME": ACCOUNT, "MLFLOW_TRACKING_PASSWORD": cluster.mlflow_password}
    assert "already published" in cluster.disco("run", config, "--as-of", FIRST_NIGHT, **account)


def test_a_database_uri_reaches_the_same_registry_without_the_server(cluster, cluster_night):
    config = cluster_night.project.variant(cluster.tracking_uri, cluster.database_uri).config
    printed = cluster.disco("status", config)
    assert printed == cluster.disco("status", cluster_night.project.config)
    assert cluster.database_password not in printed


def test_the_services_outlive_the_night_and_listen_on_loopback_only(cluster, cluster_night):
    for name in cluster.services:
        hosts = set()
        for process in cluster.processes(name):
            with suppress(psutil.NoSuchProcess):
                hosts |= {end.laddr.ip for end in process.net_connections() if end.status == "LISTEN"}
        assert hosts, name
        assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}, name


def test_the_cluster_publishes_what_embedded_engines_do(cluster_night, airflow_night):
    for table in ("scores", "counterfactuals", "assignments"):
        pd.testing.assert_frame_equal(
            cluster_night.project.table(table), airflow_night.project.table(table), check_exact=True
        )
