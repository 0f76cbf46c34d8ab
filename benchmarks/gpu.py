"""Training and scoring on a card. Without one it runs on the CPU, which checks only that it works.

python -m benchmarks.gpu --rows 4_000_000
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

from benchmarks.accuracy import TEST_SEED
from benchmarks.reporting import markdown, rmse, seconds
from disco import DiscoModel
from disco.config import ModelSettings, Train
from disco.config.runtime import Ray
from disco.data import columns, frames
from disco.data.profile import Profile
from disco.model.inference import scoring
from disco.simulate import paper
from disco_pipelines.engines import ray_session

PHASES = ("trends", "details")  # every fit runs both, and Ray Train saves a checkpoint between them


def in_process(rows: pd.DataFrame, profile: Profile, device: str) -> tuple[DiscoModel, float]:
    """The model, and the seconds that a round takes."""
    ends: list[tuple[str, float]] = []
    model = DiscoModel(device=device).fit_prepared(
        profile,
        [rows],
        on_progress=lambda now: ends.append((now.phase, time.time())),
    )
    return model, round_seconds(ends)


def on_ray_train(rows: pd.DataFrame, profile: Profile, workers: int) -> tuple[DiscoModel, float]:
    from disco_pipelines.distributed.training_job import TrainingJob

    with TemporaryDirectory() as folder:
        rows.assign(**{columns.HOLDOUT: False, columns.USER_ID: 0}).to_parquet(Path(folder, "rows.parquet"))
        job = TrainingJob(Path(folder), profile, ModelSettings(), Path(folder))
        job.run(Train(workers=workers))
        ends = [(entry["phase"], entry["time"]) for entry in job.history()]
        return DiscoModel.load(job.model), round_seconds(ends)


def round_seconds(ends: list[tuple[str, float]]) -> float:
    return float(np.mean(np.diff([end for phase, end in ends if phase in PHASES])))


@torch.inference_mode()
def scoring_rate(model: DiscoModel, frame: pd.DataFrame, device: str) -> float:
    predictor = model.to(device).predictor
    values = predictor.encoder(frame)[:, : scoring.CHUNK_ROWS[device]].to(device)
    # Reading one number back waits for the card to finish.
    return values.shape[1] / seconds(lambda: predictor.outcomes(values)[0, 0].item())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    world, test = paper.figure_3(parser.parse_args().rows), paper.figure_3(100_000, seed=TEST_SEED)
    roles = frames.Roles(world.features, (), ["arm"], 0, None, "outcome", None, None, None)
    rows, profile, _ = frames.prepare(world.frame, roles)

    with patch("disco.model.training.loop.as_cuda_graph", lambda work, _: work):
        fits = {"Eager": in_process(rows, profile, device)}
    fits["Default"] = in_process(rows, profile, device)
    with ray_session(Ray()):
        for workers in sorted({1, max(torch.cuda.device_count(), 1)}):
            fits[f"Ray Train, workers = {workers}"] = on_ray_train(rows, profile, workers)
    truth = test.uplift.rename(columns=str)
    figures = {
        name: (fits["Eager"][1] / each, rmse(model.uplift(test.frame), truth))
        for name, (model, each) in fits.items()
    }
    print(markdown(pd.DataFrame(figures, index=["Speed over eager", "Error"]).T.rename_axis(device)))

    model = fits["Default"][0]
    on_cpu = model.uplift(test.frame)
    print(f"Layer 2, data on the device: {scoring_rate(model, world.frame, device):,.0f} rows/s")
    gap = ((model.uplift(test.frame) - on_cpu).abs().max() / on_cpu.std()).max()
    print(f"Largest difference from the CPU: {gap:.3%} of the uplift's spread")


if __name__ == "__main__":
    main()
