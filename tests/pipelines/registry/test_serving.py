"""MLflow's own ways of using the champion give the published scores."""

import json
import os
import socket
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
import requests

from tests.pipelines.driving import DISCO, kill_with_children, run

pytestmark = pytest.mark.slow

MODEL = "models:/demo-coupons@champion"


@pytest.fixture
def users(first_night) -> pd.DataFrame:
    return first_night.current_users().drop(columns=["snapshot_at", "opted_in"]).head(500)


@pytest.fixture
def published(first_night, users) -> pd.DataFrame:
    return first_night.table("scores").filter(regex="^(outcome|uplift|cost|guardrail)_").loc[users.index]


@contextmanager
def serving(*command, **environment):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    server = psutil.Popen([*command, "--port", str(port)], env=os.environ | {"PATH": path} | environment)
    try:
        deadline = time.monotonic() + 180
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(requests.ConnectionError):
                if requests.get(f"http://127.0.0.1:{port}/health").ok:
                    break
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}"
    finally:
        kill_with_children(server)


def test_mlflow_models_serve(first_night, users, published):
    assert users["distance_km"].isna().any()
    command = ["mlflow", "models", "serve", "--model-uri", MODEL, "--env-manager", "local"]
    with serving(sys.executable, "-m", *command, MLFLOW_TRACKING_URI=first_night.tracking_uri) as url:
        request = {"dataframe_records": json.loads(users.to_json(orient="records"))}
        answer = requests.post(f"{url}/invocations", json=request)
    assert answer.ok, answer.text
    served = pd.DataFrame(answer.json()["predictions"], index=users.index)
    pd.testing.assert_frame_equal(served, published, check_dtype=False, atol=1e-6)


def test_spark_udf(first_night, users, published, tmp_path):
    users.to_parquet(tmp_path / "users.parquet")
    script = f"""
import os, sys, pathlib, mlflow
from disco.config import load_config
from disco_jobs.session import spark_session
os.environ["PYSPARK_PYTHON"] = sys.executable
mlflow.set_tracking_uri({first_night.tracking_uri!r})
with spark_session(load_config({str(first_night.config)!r}), pathlib.Path("spark.log")) as spark:
    scores = mlflow.pyfunc.spark_udf(spark, {MODEL!r})
    scored = spark.read.parquet("users.parquet").withColumn("scores", scores())
    scored.select("user_id", "scores.*").write.parquet("scored")
"""
    run(sys.executable, "-c", script, cwd=tmp_path)
    scored = pd.read_parquet(tmp_path / "scored").set_index("user_id").sort_index()
    pd.testing.assert_frame_equal(scored, published, check_dtype=False, atol=1e-6)


def test_disco_ui_shows_the_registered_model(first_night):
    with serving(DISCO, "ui", str(first_night.config)) as url:
        answer = requests.get(
            f"{url}/api/2.0/mlflow/registered-models/get", params={"name": first_night.name}
        )
    assert {"alias": "champion", "version": "1"} in answer.json()["registered_model"]["aliases"]
