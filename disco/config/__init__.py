"""The config file."""

from disco.config.decisions import Budget, Promotion
from disco.config.engines import Mlflow, Ray, Spark, Train
from disco.config.learning import ModelSettings
from disco.config.section import Section
from disco.config.tables import Dose, Exposures, Users


class Config(Section):
    name: str
    output: str
    features: tuple[str, ...]
    categorical: tuple[str, ...] = ()
    exposures: Exposures
    users: Users | None = None
    offers: dict[str, Dose] | None = None
    budget: Budget | None = None
    model: ModelSettings = ModelSettings()
    train: Train = Train()
    promotion: Promotion = Promotion()
    spark: Spark = Spark()
    ray: Ray = Ray()
    mlflow: Mlflow = Mlflow()
