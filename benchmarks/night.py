"""Times each stage of a whole night, and watches its memory.

python -m benchmarks.night --users 10_000_000 --exposures 2_000_000 --features 50
python -m benchmarks.night --exposures 1_000_000 --visits 10 --features 10 --traits 1
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

from benchmarks.memory import gigabytes

ARMS = np.array(["none", "small", "large"])
USERS_PER_FILE = 500_000


def write_tables(folder: Path, users: int, exposures: int, features: int, visits: int, traits: float) -> Path:
    """Returns the config. The first few features set the outcome and the effects, and the rest are noise."""
    random = np.random.default_rng(0)
    names = [f"x{position}" for position in range(features)]
    for table in ("users", "exposures"):
        (folder / table).mkdir()
    for start in range(0, users, USERS_PER_FILE):
        ids = np.arange(start, min(start + USERS_PER_FILE, users))
        x = random.standard_normal((features, len(ids)), dtype=np.float32)
        pq.write_table(
            pa.table([ids, *x], ["user_id", *names]),
            folder / "users" / f"{start}.parquet",
            use_dictionary=False,
        )
        exposed = random.choice(len(ids), len(ids) * exposures // users, replace=False)
        habit, response = traits * random.standard_normal((2, len(exposed)))
        response = 0.5 * (expit(2 * x[1, exposed] + x[2, exposed]) + response)
        for visit in range(visits):
            arm = random.integers(len(ARMS), size=len(exposed))
            retained = random.random(len(arm)) < expit(x[0, exposed] - 1 + habit + arm * response)
            log = {"user_id": ids[exposed], "coupon": ARMS[arm], "retained": retained, "day": 0 * arm + visit}
            pq.write_table(pa.table(log), folder / "exposures" / f"{start}-{visit}.parquet")
    config = folder / "night.toml"
    config.write_text(
        f"""
        name = "benchmark"
        output = "out"
        features = {json.dumps(names)}
        users = {{ path = "users", static = true }}
        budget = {{ total = {users // 2}, cost = {{ small = 2, large = 5 }} }}
        [exposures]
        path = "exposures"
        treatment = "coupon"
        control = "none"
        outcome = "retained"
        user_id = "user_id"
        {'time = "day"' if visits > 1 else ""}
        """
    )
    return config


def measure(config: Path) -> None:
    """The command's own lines give each stage's time; its log says which stage a sample belongs to."""
    peaks: dict[str, np.ndarray] = {}
    started = time.monotonic()
    driver = psutil.Popen([Path(sys.executable).with_name("disco"), "run", config], stdout=subprocess.DEVNULL)
    while driver.poll() is None:
        lines = [line for log in config.parent.glob("out/logs/*") for line in log.read_text().splitlines()]
        stage = next((line.split()[-2] for line in reversed(lines) if " disco: " in line), "start")
        peaks[stage] = np.maximum(peaks.get(stage, 0), gigabytes(driver))
        time.sleep(1)
    if driver.returncode:
        sys.exit(driver.returncode)

    print(f"\nThe night took {time.monotonic() - started:.0f} s on {psutil.cpu_count()} cores.\n")
    print("| Stage | All processes, GB | Driver, GB |\n|---|---|---|")
    for stage, (total, own) in (peaks | {"whole night": np.max(list(peaks.values()), axis=0)}).items():
        print(f"| {stage} | {total:.1f} | {own:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--exposures", type=int, default=200_000, help="in each visit; one a user at most")
    parser.add_argument("--visits", type=int, default=1)
    parser.add_argument("--traits", type=float, default=0, help="with 0, the model finds no use for history")
    parser.add_argument("--features", type=int, default=50, help="at least 3")
    size = parser.parse_args()
    with TemporaryDirectory() as folder:
        measure(write_tables(Path(folder), **vars(size)))


if __name__ == "__main__":
    main()
