"""Times each stage of a whole night, and watches its memory.

python -m benchmarks.night [CASE ...] [--beside FOLDER]
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

from benchmarks.memory import gigabytes
from benchmarks.night.tables import AS_OF, CASES, write_tables
from benchmarks.reporting import markdown

SECONDS_BETWEEN_SAMPLES = 3  # reading the processes' memory takes a core from the night


def measure(config: Path, checkout: Path) -> dict[str, float]:
    """The command's own lines give each stage's time."""
    shutil.rmtree(config.with_name("out"), ignore_errors=True)
    packages = [checkout.absolute() / part for part in ("", "jobs", "validation", "pipelines")]
    started, peak = time.monotonic(), np.zeros(2)
    driver = psutil.Popen(
        [Path(sys.executable).with_name("disco"), "run", config, "--as-of", str(AS_OF)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, packages))},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    while True:
        try:
            lines = driver.communicate(timeout=SECONDS_BETWEEN_SAMPLES)[1]
            break
        except subprocess.TimeoutExpired:
            peak = np.maximum(peak, gigabytes(driver))
    if driver.returncode:
        sys.exit(lines)
    stages = {name.title(): float(took) for name, took in re.findall(r"^ok +(\w+) +(\d+) s", lines, re.M)}
    return stages | {"Whole night": time.monotonic() - started, "GB": peak[0], "Driver, GB": peak[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=CASES, help=", ".join(CASES))
    parser.add_argument("--beside", type=Path, help="a checkout of another release, to time too")
    chosen = parser.parse_args()
    checkouts = {"This one": Path(__file__).parents[2]} | ({"Other": chosen.beside} if chosen.beside else {})
    for name in chosen.cases:
        with TemporaryDirectory() as folder:
            config = write_tables(Path(folder), CASES[name])
            figures = {label: measure(config, checkout) for label, checkout in checkouts.items()}
        print(markdown(pd.DataFrame.from_dict(figures, orient="index").rename_axis(name)), flush=True)


if __name__ == "__main__":
    main()
