"""The config file."""

from disco.config.decisions import Budget, Promotion
from disco.config.file import Config, load_config
from disco.config.gate import Gate
from disco.config.model import ModelSettings
from disco.config.runtime import Mlflow, Ray, Score, Spark, Train
from disco.config.tables import Dose, Exposures
from disco.config.users import Users

__all__ = [
    "Budget",
    "Config",
    "Dose",
    "Exposures",
    "Gate",
    "Mlflow",
    "ModelSettings",
    "Promotion",
    "Ray",
    "Score",
    "Spark",
    "Train",
    "Users",
    "load_config",
]
