"""Logs a saved model as an MLflow model that runs without this package installed."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

import mlflow
import pandas as pd
import pyarrow as pa
from mlflow.models import ModelSignature
from mlflow.models.model import ModelInfo
from mlflow.types.schema import AnyType, ColSpec, DataType, Schema

import disco
from disco.data.labels import label_of
from disco.data.profile import Categorical, Numeric
from disco.model.api import DiscoModel
from disco.model.published import score_columns

REQUIREMENTS = ("mlflow", "numpy", "pandas", "pyarrow", "pydantic", "safetensors", "scipy", "torch")


def log_model(run_id: str, folder: Path, feature_types: Mapping[str, str]) -> ModelInfo:
    """`feature_types` are those of the user's own table."""
    model = DiscoModel.load(folder)
    inputs = Schema([_input(each, feature_types[each.name]) for each in model.profile.features])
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


def _input(feature: Numeric | Categorical, stored_as: str) -> ColSpec:
    """Labels and whole numbers arrive in types that MLflow will not convert, so the model reads them itself.

    MLflow walks such a column cell by cell, which is why fractions keep their type.
    """
    if isinstance(feature, Numeric):
        keeps_type = not all(float(value).is_integer() for value in feature.quantiles)
    else:  # without a type, a request in CSV would turn 007 into 7
        levels = pd.Series(list(feature.shares), dtype=object)
        numbers = pd.to_numeric(levels, errors="coerce").dropna()
        keeps_type = any(
            label_of(number) != level for number, level in zip(numbers, levels[numbers.index], strict=True)
        )
    return ColSpec(stored_as if keeps_type else AnyType(), feature.name)
