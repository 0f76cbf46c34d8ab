"""Training and scoring on a card.

python -m benchmarks.gpu
"""

import shutil
import time
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

from benchmarks.parquet_scoring import USERS_PER_FILE, write_population
from benchmarks.reporting import TEST_SEED, markdown, seconds
from benchmarks.scaling import TimedFit, by_rows, error, on_ray_train, prepared
from disco import DiscoModel
from disco.config import Train
from disco.config.runtime import Ray
from disco.data.profile import Profile
from disco.model.inference import scoring
from disco.simulate import paper
from disco_pipelines.engines import ray_session

PHASES = ("trends", "details")  # every fit runs both, and Ray Train saves a checkpoint between them
SCORED_USERS = (8_000_000, 64_000_000)  # two sizes tell a job's start from its rate


def in_process(rows: pd.DataFrame, profile: Profile) -> TimedFit:
    ends: list[tuple[str, float]] = []
    started = time.time()
    model = DiscoModel().fit_prepared(
        profile, [rows], on_progress=lambda now: ends.append((now.phase, time.time()))
    )
    return TimedFit(model, ends, time.time() - started)


def round_seconds(fit: TimedFit) -> float:
    return float(np.mean(np.diff([end for phase, end in fit.ends if phase in PHASES])))


def loops(users: int) -> tuple[pd.DataFrame, DiscoModel]:
    rows, profile = prepared(users)
    with patch("disco.model.training.loop.as_cuda_graph", lambda work, _: work):
        fits = {"Eager": in_process(rows, profile)}
    fits["Default"] = in_process(rows, profile)
    for workers in sorted({1, torch.cuda.device_count()}):
        fits[f"Ray Train, workers = {workers}"] = on_ray_train(rows, profile, Train(workers=workers))
    eager = round_seconds(fits["Eager"])
    figures = {name: (eager / round_seconds(fit), error(fit.model)) for name, fit in fits.items()}
    return pd.DataFrame(figures, index=["Speed over eager", "Error"]).T.rename_axis("Loop"), fits[
        "Default"
    ].model


@torch.inference_mode()
def on_the_card(model: DiscoModel) -> str:
    frame = paper.figure_3(scoring.CHUNK_ROWS["cuda"], seed=TEST_SEED).frame
    on_cpu, predictor = model.uplift(frame), model.to("cuda").predictor
    values = predictor.encoder(frame).cuda()
    # Reading one number back waits for the card to finish.
    rate = len(frame) / seconds(lambda: predictor.outcomes(values)[0, 0].item())
    gap = ((model.uplift(frame) - on_cpu).abs().max() / on_cpu.std()).max()
    return f"Layer 2, data on the card: {rate:,.0f} rows/s, within {gap:.3%} of the CPU's spread\n"


def parquet_to_parquet(model: DiscoModel, folder: Path) -> pd.DataFrame:
    """The files are links to one, so the disk plays no part in reading."""
    from disco_pipelines.distributed.scoring_job import Scorer

    model.save(folder / "model")
    scorer, source, target = Scorer(folder / "model", 1, date.today()), folder / "users", folder / "scores"
    write_population(source, USERS_PER_FILE)
    times: dict[tuple[str, int], float] = {}
    for users in SCORED_USERS:
        for number in range(len([*source.iterdir()]), users // USERS_PER_FILE):
            (source / f"{number}.parquet").hardlink_to(source / "0.parquet")
        for device in ("cpu", "cpu", "auto", "gpu"):  # the first pays for the workers' imports
            shutil.rmtree(target, ignore_errors=True)
            times[device, users] = seconds(partial(scorer.write_scores, source, target, device), enough=0)
    table = pd.Series(times).unstack().rename_axis("Seconds on")
    rate = np.diff(SCORED_USERS)[0] / (table.iloc[:, 1] - table.iloc[:, 0])
    return table.assign(**{"Start, s": table.iloc[:, 0] - SCORED_USERS[0] / rate, "Rows/s after it": rate})


def main() -> None:
    by_rows(2_000)  # starts CUDA
    print(markdown(by_rows(100_000, 1_000_000, 10_000_000)), flush=True)
    with ray_session(Ray()), TemporaryDirectory() as folder:
        table, model = loops(2_000_000)
        print(markdown(table), flush=True)
        print(markdown(parquet_to_parquet(model, Path(folder))), flush=True)
    print(on_the_card(model))


if __name__ == "__main__":
    main()
