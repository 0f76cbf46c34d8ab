"""Fit time and scoring rate of a default DiscoModel beside the peers, each in a new process on all cores.

python -m benchmarks.model_speed [CASE ...]
"""

import multiprocessing
import sys
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.accuracy import METHODS, learner
from benchmarks.reporting import TEST_SEED, markdown, rmse, seconds
from disco import DiscoModel
from disco.config.runtime import Ray
from disco.simulate import paper, worlds
from disco.simulate.experiment import Experiment, assemble
from disco_pipelines.engines import quiet_engines

SCORED_ROWS = 100_000


def smooth(users: int, *, features: int, arms: int, seed: int) -> Experiment:
    """Normal features, of which four matter."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(users, features))
    expected = (x[:, :1] * x[:, 1:2]) + np.outer(np.tanh(x[:, 2] + x[:, 3]), np.linspace(0, 1, arms))
    received = random.integers(arms, size=users)
    outcome = expected[np.arange(users), received] + random.normal(size=users)
    return assemble(pd.DataFrame(x).add_prefix("x"), list(range(arms)), received, outcome, expected)


class Case(NamedTuple):
    world: Callable[..., Experiment]
    rows: int
    patience: float  # a peer's fit is stopped after this many times DiscoModel's


CASES = {
    "small": Case(partial(smooth, features=5, arms=2), 2_000, 20),
    "paper": Case(paper.figure_3, 100_000, 30),
    "categorical": Case(worlds.retention, 30_000, 6),
    "wide": Case(partial(smooth, features=200, arms=10), 50_000, 4),
    "million": Case(paper.figure_3, 1_000_000, 2.5),
}


def registered_rate(model: DiscoModel, frame: pd.DataFrame) -> float:
    quiet_engines(Ray())
    import mlflow

    from disco_pipelines.registry.packaging import log_model

    kinds = {"f": "double", "i": "long", "O": "string"}
    with TemporaryDirectory() as folder:
        mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.db")
        run = mlflow.MlflowClient().create_run(mlflow.create_experiment("speed", folder))
        model.save(Path(folder, "model"))
        types = {name: kinds[frame[name].dtype.kind] for name in frame}
        served = mlflow.pyfunc.load_model(log_model(run.info.run_id, Path(folder, "model"), types).model_uri)
        return len(frame) / seconds(lambda: served.predict(frame))


def run(case: Case, method: str, parent: Connection) -> None:
    training, test = case.world(case.rows, seed=0), case.world(SCORED_ROWS, seed=TEST_SEED)
    model = learner(method, seed=0)
    parent.send("ready")
    started = time.perf_counter()
    model.fit(training.frame, **training.roles)
    parent.send(time.perf_counter() - started)
    figures = {"Error": rmse(model.uplift(test.frame.head(20_000)), test.uplift.head(20_000))}
    figures["Uplift, rows/s"] = SCORED_ROWS / seconds(lambda: model.uplift(test.frame))
    figures["100 rows, ms"] = 1000 * seconds(lambda: model.uplift(test.frame.head(100)))
    if isinstance(model, DiscoModel):
        figures["Layer 3, rows/s"] = SCORED_ROWS / seconds(lambda: model.counterfactual(test.frame))
        figures["MLflow, rows/s"] = registered_rate(model, test.frame[test.features])
    parent.send(figures)


def measure(case: Case) -> pd.DataFrame:
    results: dict[str, dict[str, float | str]] = {}
    limit = None
    for method in METHODS:
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("spawn").Process(target=run, args=(case, method, theirs))
        process.start()
        theirs.close()
        ours.recv()
        if ours.poll(limit):
            fit = ours.recv()
            results[method] = {"Fit, s": fit, **ours.recv()}
            limit = limit or case.patience * fit
        else:
            results[method] = {"Fit, s": f"over {limit:.0f}"}
        process.kill()
        process.join()
    return pd.DataFrame.from_dict(results, orient="index")


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        print(markdown(measure(CASES[name]).rename_axis(name)), flush=True)
