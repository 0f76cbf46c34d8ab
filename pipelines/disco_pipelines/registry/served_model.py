"""The registered model. MLflow stores this file and runs it to load the model, so nothing is pickled."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext

from disco.model.api import DiscoModel
from disco.model.published import score_columns


class ServedModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self.model = DiscoModel.load(Path(context.artifacts["model"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        return pd.DataFrame(score_columns(self.model, model_input), index=model_input.index)


set_model(ServedModel())
