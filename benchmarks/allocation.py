"""Allocates a budget over a large population, and reports the time, the memory and the gap to the optimum.

python -m benchmarks.allocation [USERS]
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.optimize import minimize_scalar

from benchmarks.memory import gigabytes
from disco.config import Config
from disco.data.profile import Treatment
from disco_pipelines.engines import ray_session

COST = {"small": 2.0, "medium": 3.0, "large": 5.0}
FILE_ROWS = 500_000


def write_scores(folder: Path, users: int) -> None:
    folder.mkdir()
    for start in range(0, users, FILE_ROWS):
        ids = np.arange(start, min(start + FILE_ROWS, users))
        rng = np.random.default_rng(start)
        table = {
            "user_id": ids,
            "model_version": np.ones_like(ids),
            "as_of": pa.repeat(date.today(), len(ids)),
            "outcome_none": np.zeros(len(ids), np.float32),
        }
        for offer, cost in COST.items():
            table[f"uplift_{offer}"] = rng.normal(0.02 * cost**0.5, 0.03, len(ids)).astype(np.float32)
        pq.write_table(pa.table(table), folder / f"{start}.parquet")


def upper_bound(folder: Path, total: float) -> float:
    """The linear programme's dual: at any price of money, no allocation gains more than this."""

    def dual(price: float) -> float:
        surplus = 0.0
        for file in folder.iterdir():
            gains = pq.read_table(file, columns=[f"uplift_{offer}" for offer in COST]).columns
            net = [
                np.asarray(gain, float) - price * cost
                for gain, cost in zip(gains, COST.values(), strict=True)
            ]
            surplus += np.max(net, axis=0).clip(min=0).sum()
        return surplus + price * total

    return minimize_scalar(dual, bounds=(0, 0.1), options={"xatol": 1e-6}).fun


def main(users: int) -> None:
    config = Config(
        name="benchmark",
        output="out",
        features=["unused"],
        exposures={"path": "unused", "treatment": "coupon", "control": "none", "outcome": "retained"},
        budget={"total": users / 2, "cost": COST, "explore": 0},
    )
    treatment = Treatment(columns=("coupon",), arms=("none", *COST))
    with TemporaryDirectory() as scratch, ray_session(config.ray):
        from disco_pipelines.distributed.allocation_job import allocate

        scores = Path(scratch, "scores")
        write_scores(scores, users)
        start, peaks = time.perf_counter(), gigabytes(psutil.Process())
        with ThreadPoolExecutor() as pool:
            job = pool.submit(allocate, scores, Path(scratch, "assignments"), treatment, config, date.today())
            while wait([job], timeout=0.5).not_done:
                peaks = np.maximum(peaks, gigabytes(psutil.Process()))
        given, seconds = job.result(), time.perf_counter() - start
        gap = 1 - given.gain / upper_bound(scores, given.total)
    print(f"{given.users:,} users in {seconds:.1f} s; spent {given.spend:,.0f} of {given.total:,.0f}")
    print(f"at most {gap:.5%} below the optimum")
    print(f"peak memory: all processes {peaks[0]:.2f} GB, driver {peaks[1]:.2f} GB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
