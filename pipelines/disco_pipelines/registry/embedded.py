"""The registry that lives in the output folder. SQL does what MLflow has no call for."""

import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow

DATABASE, ARTIFACTS = "mlflow.db", "mlartifacts"
LOCATIONS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}
OUR_EXPERIMENTS = f"FROM experiments WHERE artifact_location LIKE 'file:%/{ARTIFACTS}'"


def create(output: Path) -> None:
    """Atomically, because MLflow cannot finish a database that a full disk or a crash cut short."""
    if not (output / DATABASE).exists():
        with TemporaryDirectory(dir=output, prefix=".") as scratch:
            mlflow.MlflowClient(f"sqlite:///{scratch}/{DATABASE}").search_experiments()
            Path(scratch, DATABASE).replace(output / DATABASE)


def pipeline_names(output: Path) -> list[str]:
    """Those that have registered a model in the folder, or failing that, have begun a night."""
    return _read(output, "registered_models", "SELECT name FROM registered_models") or _read(
        output, "experiments", f"SELECT name {OUR_EXPERIMENTS}"
    )


def follow_move(output: Path) -> None:
    """MLflow stores absolute locations. If the folder was moved or copied, points them at its own files."""
    new = (output / ARTIFACTS).as_uri()
    for old in set(_read(output, "experiments", f"SELECT artifact_location {OUR_EXPERIMENTS}")) - {new}:
        with closing(sqlite3.connect(output / DATABASE)) as database, database:
            for table, column in LOCATIONS.items():
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE instr({column} || '/', :old || '/') = 1",
                    {"old": old, "new": new},
                )


def _read(output: Path, table: str, query: str) -> list[str]:
    """Nothing if MLflow has not yet made the database or the table."""
    if not (output / DATABASE).exists():
        return []
    with closing(sqlite3.connect(output / DATABASE)) as database:
        exists = database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone()
        return [value for (value,) in database.execute(query)] if exists else []
