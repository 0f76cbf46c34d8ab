"""The tables and the config of each case. Only the first three features matter."""

import json
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

AS_OF = date(2026, 6, 1)
EXPERIMENT_DAYS = 21
USERS_PER_FILE = 500_000
LEVELS = (3, 12, 50, 400, 5_000)  # of the labels, in turn


@dataclass(frozen=True)
class Case:
    users: int = 1_000_000
    exposed: int = 600_000
    numbers: int = 50
    labels: int = 0
    arms: int = 3
    snapshots: tuple[int, ...] = ()  # their ages in days; with none, the users table is not dated
    visits: int = 1  # with more, users also differ in ways that no feature shows


CASES = {
    "weekly": Case(snapshots=(21, 14, 7, 0)),
    "daily": Case(snapshots=tuple(range(90))),
    "large": Case(users=10_000_000, exposed=2_000_000),
    "wide": Case(users=200_000, exposed=120_000, numbers=500),
    "categorical": Case(numbers=10, labels=40),
    "ten_arms": Case(arms=10),
    "histories": Case(users=200_000, exposed=200_000, numbers=5, visits=10),
}


def write_tables(folder: Path, case: Case) -> Path:
    """Returns the config."""
    random, arms = np.random.default_rng(0), np.array(["none", *(f"offer_{n}" for n in range(1, case.arms))])
    for table in ("users", "exposures"):
        (folder / table).mkdir(parents=True)
    for start in range(0, case.users, USERS_PER_FILE):
        ids = np.arange(start, min(start + USERS_PER_FILE, case.users))
        x = random.standard_normal((case.numbers, len(ids)), dtype=np.float32)
        features = {f"x{position}": values for position, values in enumerate(x)}
        for position in range(case.labels):
            levels = pa.array([f"level_{n}" for n in range(LEVELS[position % len(LEVELS)])])
            features[f"label{position}"] = levels.take(random.integers(len(levels), size=len(ids)))
        for age in case.snapshots or [0]:
            day = np.datetime64(AS_OF) - np.full(len(ids), age)
            users = pa.table({"user_id": ids, "day": day, **features})
            repetitive = [name for name in users.column_names if name.startswith(("label", "day"))]
            pq.write_table(users, folder / "users" / f"{age}-{start}.parquet", use_dictionary=repetitive)

        exposed = random.choice(len(ids), len(ids) * case.exposed // case.users, replace=False)
        habit, response = (case.visits > 1) * random.standard_normal((2, len(exposed)))
        response = (expit(2 * x[1, exposed] + x[2, exposed]) + response) / (case.arms - 1)
        for visit in range(case.visits):
            arm = random.integers(case.arms, size=len(exposed))
            seconds = (visit + random.random(len(arm))) * EXPERIMENT_DAYS * 86_400 / case.visits
            log = {
                "user_id": ids[exposed],
                "sent_at": np.datetime64(AS_OF, "s") - 1 - seconds.astype(int),
                "coupon": arms[arm],
                "retained": random.random(len(arm)) < expit(x[0, exposed] - 1 + habit + arm * response),
            }
            pq.write_table(pa.table(log), folder / "exposures" / f"{start}-{visit}.parquet")

    costs = ", ".join(f"{arm} = {3 * position - 1}" for position, arm in enumerate(arms) if position)
    config = folder / "night.toml"
    config.write_text(
        f"""
        name = "benchmark"
        output = "out"
        features = {json.dumps(list(features))}
        budget = {{ total = {case.users // 2}, cost = {{ {costs} }} }}
        [users]
        path = "users"
        {'time = "day"' if case.snapshots else "static = true" if case.visits > 1 else ""}
        [exposures]
        path = "exposures"
        treatment = "coupon"
        control = "none"
        outcome = "retained"
        user_id = "user_id"
        {'time = "sent_at"' if case.snapshots or case.visits > 1 else ""}
        """
    )
    return config
