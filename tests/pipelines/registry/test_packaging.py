"""The registered model takes each feature in any type that holds its values."""

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.pyfunc.scoring_server import parse_csv_input
from pydantic import ValidationError

from disco import DiscoModel
from disco.config.runtime import Mlflow
from disco_pipelines.registry.packaging import log_model

TYPES = {"city": "string", "orders": "long", "spend": "double", "member": "boolean", "store": "string"}


@pytest.fixture(scope="module")
def users() -> pd.DataFrame:
    random, count = np.random.default_rng(0), 600
    return pd.DataFrame(
        {
            "city": random.choice(["Lyon", "Nice"], count),
            "orders": random.integers(9, size=count),
            "spend": random.random(count),
            "member": random.random(count) < 0.5,
            "store": random.choice(["007", "042"], count),
        }
    )


@pytest.fixture(scope="module")
def model(users) -> DiscoModel:
    log = users.assign(arm=np.arange(len(users)) % 2)
    effect = log["orders"] / 4 + (log["city"] == "Lyon") + (log["store"] == "007") + log["member"]
    log["y"] = log["spend"] + log["arm"] * effect
    return DiscoModel(max_steps=20).fit(log, list(users), "arm", 0, "y")


@pytest.fixture(scope="module")
def registered(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packaged")
    model.save(folder / "saved")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", "")  # connecting sets it
        mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.db")
        client = mlflow.MlflowClient()
        run = client.create_run(client.create_experiment("packaged", folder.as_uri()))
        yield mlflow.pyfunc.load_model(log_model(run.info.run_id, folder / "saved", TYPES).model_uri)


@pytest.mark.parametrize(
    ("column", "kind", "gap"),
    [
        ("city", "category", False),
        ("city", "category", True),
        ("orders", "uint64", False),
        ("orders", "category", False),
        ("orders", "float64", True),
        ("orders", "Int64", True),
        ("member", "boolean", True),
        ("spend", "float32", True),
    ],
)
def test_other_types_and_new_gaps_are_scored(registered, model, users, column, kind, gap):
    given = users.astype({column: kind})
    if gap:
        given.loc[:9, column] = None
    assert registered.predict(given)["uplift_1"].to_numpy() == pytest.approx(model.uplift(given)[1], abs=1e-6)


def test_a_code_keeps_its_zeros_in_a_csv_request(registered, users, tmp_path):
    users.to_csv(tmp_path / "request.csv", index=False)
    with (tmp_path / "request.csv").open() as request:
        read = parse_csv_input(request, registered.metadata.get_input_schema())
    pd.testing.assert_frame_equal(registered.predict(read), registered.predict(users))


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile", "databricks-uc"])
def test_databricks_is_refused_in_the_config(uri):
    with pytest.raises(ValidationError, match="Databricks is not supported"):
        Mlflow(tracking_uri=uri)
