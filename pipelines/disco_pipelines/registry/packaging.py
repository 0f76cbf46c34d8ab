"""Logs a saved model as an MLflow model that runs without this package installed."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

import mlflow
import pyarrow as pa
from mlflow.models import ModelSignature
from mlflow.models.model import ModelInfo
from mlflow.types import ColSpec, DataType, Schema

import disco
from disco.model.api import DiscoModel
from disco.model.published import score_columns

REQUIREMENTS = ("mlflow", "numpy", "pandas", "pyarrow", "pydantic", "safetensors", "scipy", "torch")


def log_model(run_id: str, folder: Path, feature_types: Mapping[str, str]) -> ModelInfo:
    """`feature_types` are those of the user's own table, because MLflow converts very little."""
    model = DiscoModel.load(folder)
    inputs = Schema([ColSpec(feature_types[name], name) for name in model.features])
    gaps = pa.table({name: pa.nulls(1, pa.float32()) for name in model.features})
    scores = score_columns(model, gaps)
    outputs = Schema([ColSpec(DataType.from_numpy_type(scores[name].dtype), name) for name in scores])
    with mlflow.start_run(run_id):
        info: ModelInfo = mlflow.pyfunc.log_model(
            name="model",
            python_model=str(Path(__file__).with_name("served_model.py")),
            artifacts={"model": str(folder)},
            code_paths=list(disco.__path__),
            signature=ModelSignature(inputs, outputs),
            # A local version such as torch's "+cpu" is not on PyPI.
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in REQUIREMENTS],
        )
    return info
