"""Allocates to a large population under every kind of limit: the time, the memory and the gap to the optimum.

python -m benchmarks.allocation [USERS]
"""

import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.memory import gigabytes
from disco.allocation.totals import Allocation
from disco.config import Config
from disco.data.profile import Treatment
from disco_pipelines.engines import ray_session

COST = {"small": 2.0, "medium": 3.0, "large": 5.0}  # on average
CITIES = {"Lyon": 0.2, "Oslo": 0.01, "Porto": 0.79}  # with their shares of the users
MIN_RETURN = 0.005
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
            "group": rng.choice(list(CITIES), len(ids), p=list(CITIES.values())),
        }
        for offer, cost in COST.items():
            table[f"uplift_{offer}"] = rng.normal(0.02 * cost**0.5, 0.03, len(ids)).astype(np.float32)
            table[f"cost_{offer}"] = cost * rng.lognormal(-0.125, 0.5, len(ids)).astype(np.float32)
            table[f"guardrail_complaints_{offer}"] = rng.normal(0.01, 0.01, len(ids)).astype(np.float32)
        table["guardrail_complaints_none"] = table["outcome_none"]
        pq.write_table(pa.table(table), folder / f"{start}.parquet")


def upper_bound(folder: Path, given: Allocation) -> float:
    """The linear programme's dual: at any prices, no list within the limits has a larger net gain."""
    price = defaultdict(float, {limit.key: limit.price for limit in given.limits})
    bound = sum(limit.price * limit.amount for limit in given.limits)
    for file in folder.iterdir():
        scores = pd.read_parquet(file)
        of_money = (
            MIN_RETURN + price["total"] + scores["group"].map({c: price[f"totals.{c}"] for c in CITIES})
        )
        surplus = [
            (
                scores[f"uplift_{offer}"]
                - of_money * scores[f"cost_{offer}"]
                - price["guardrails.complaints"] * scores[f"guardrail_complaints_{offer}"]
                - price[f"max_users.{offer}"]
            ).where(scores[f"uplift_{offer}"] > MIN_RETURN * scores[f"cost_{offer}"], 0)
            for offer in COST
        ]
        bound += np.max(surplus, axis=0).clip(min=0).sum()
    return bound


def main(users: int) -> None:
    config = Config(
        name="benchmark",
        output="out",
        features=["unused"],
        exposures={
            "path": "unused",
            "treatment": "coupon",
            "control": "none",
            "outcome": "y",
            "cost": "paid",
        },
        budget={
            "total": users / 2,
            "min_return": MIN_RETURN,
            "max_users": {"large": users // 100},
            "by": "city",
            "totals": {"Lyon": users / 20, "Oslo": users / 500},
            "guardrails": {"complaints": users / 1_000},
            "explore": 0,
        },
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
        gap = 1 - (given.gain - MIN_RETURN * given.spend) / upper_bound(scores, given)
    print(f"{given.users:,} users in {seconds:.1f} s; spent {given.spend:,.0f} of {given.total:,.0f}")
    print(*(f"{each.key}: {each.used:,.1f} of {each.amount:,.1f}" for each in given.limits), sep="\n")
    print(f"at most {gap:.5%} below the optimum")
    print(f"peak memory: all processes {peaks[0]:.2f} GB, driver {peaks[1]:.2f} GB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
