"""How a fit of the paper's world gains from a second worker, and from more rows.

python -m benchmarks.scaling
"""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd

from benchmarks.reporting import TEST_SEED, markdown, rmse
from disco import DiscoModel
from disco.config import ModelSettings, Train
from disco.config.runtime import Ray
from disco.data import columns, frames
from disco.data.profile import Profile
from disco.simulate import paper
from disco_pipelines.engines import ray_session

BUCKETS = 12


class TimedFit(NamedTuple):
    model: DiscoModel
    ends: list[tuple[str, float]]  # the phase of each round, and when it ended
    seconds: float


def prepared(users: int, seed: int = 0) -> tuple[pd.DataFrame, Profile]:
    world = paper.figure_3(users, seed=seed)
    roles = frames.Roles(world.features, (), ["arm"], 0, None, "outcome")
    return frames.prepare(world.frame, roles)[:2]


def error(model: DiscoModel) -> float:
    test = paper.figure_3(100_000, seed=TEST_SEED)
    return rmse(model.uplift(test.frame).rename(columns=str), test.uplift.rename(columns=str))


def on_ray_train(rows: pd.DataFrame, profile: Profile, settings: Train) -> TimedFit:
    from disco_pipelines.distributed.training_job import TrainingJob

    rows = frames.with_typed_features(rows, profile).assign(**{columns.HOLDOUT: False, columns.USER_ID: 0})
    with TemporaryDirectory() as folder:
        for bucket in range(BUCKETS):
            rows[bucket::BUCKETS].to_parquet(Path(folder, f"part-{bucket}-0.parquet"), index=False)
        job, started = TrainingJob(Path(folder), profile, ModelSettings(), Path(folder)), time.time()
        job.run(settings)
        ends = [(entry["phase"], entry["time"]) for entry in job.history()]
        return TimedFit(DiscoModel.load(job.model), ends, time.time() - started)


def by_workers(users: int, seeds: int) -> pd.DataFrame:
    figures = {}
    for seed in range(seeds):
        rows, profile = prepared(users, seed)
        for workers in (1, 2):
            fit = on_ray_train(rows, profile, Train(workers=workers, device="cpu"))
            figures[seed, workers] = {
                "First to last round, s": fit.ends[-1][1] - fit.ends[0][1],
                "Whole job, s": fit.seconds,
                "Rounds": len(fit.ends),
                "Error": error(fit.model),
            }
    return pd.DataFrame.from_dict(figures, orient="index").rename_axis(["Seed", "Workers"])


def by_rows(*sizes: int) -> pd.DataFrame:
    figures = {}
    for size in sizes:
        world, started = paper.figure_3(size), time.time()
        model = DiscoModel().fit(world.frame, **world.roles, progress=False)
        figures[size] = {"`fit`, s": time.time() - started, "Error": error(model)}
    return pd.DataFrame.from_dict(figures, orient="index").rename_axis("Rows")


if __name__ == "__main__":
    print(markdown(by_rows(100_000, 1_000_000, 10_000_000)), flush=True)
    os.environ["OMP_NUM_THREADS"] = "1"  # for each worker
    with ray_session(Ray()):
        print(markdown(by_workers(2_000_000, seeds=3)))
