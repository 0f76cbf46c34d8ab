"""Times the gate beside hand-written Spark that computes the same figures without Great Expectations.

python -m benchmarks.gate --users 10_000_000 --exposures 2_000_000 --features 50
"""

import argparse
import os
import time
from datetime import date
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from pyspark.sql import SparkSession

from benchmarks.night.tables import Case, write_tables
from benchmarks.reporting import seconds
from disco.config import Config, load_config
from disco.data import columns
from disco.data.drift import measure_drift
from disco.data.preparation import Preparation
from disco.data.spark_text import in_sample
from disco_jobs.prepared_tables import prepare
from disco_jobs.session import spark_session
from disco_validation.all_checks import validate
from disco_validation.checks.leaks_and_balance import check_balance, check_leaks


def by_hand(spark: SparkSession, config: Config, folder: Path, preparation: Preparation) -> list[object]:
    """For each table, one aggregate for the row checks and one sample for the statistics."""
    assert preparation.profile is not None
    exposures, population = (spark.read.parquet(str(folder / name)) for name in ("exposures", "population"))
    common = ["count(*)", f"count({columns.USER_ID})", f"count({columns.UNREADABLE})"]
    figures: list[object] = [
        exposures.selectExpr(*common, f"count({columns.ARM})", f"count({columns.OUTCOME})").collect(),
        population.selectExpr(*common, f"count(DISTINCT {columns.USER_ID})").collect(),
    ]

    keys, width = (columns.USER_HASH, columns.TIME), len(config.features)
    rows = exposures.filter(in_sample(keys, preparation.exposure_rows, width))
    rows = rows.select(*keys, columns.ARM, columns.OUTCOME, columns.PROPENSITY, *config.features)
    sample = rows.toArrow().to_pandas()
    figures += [*check_balance(sample, config, preparation.profile.treatment), *check_leaks(sample, config)]
    rows = population.filter(in_sample(keys[:1], preparation.population_rows, width))
    sample = rows.select(*config.features).toArrow().to_pandas()
    return figures + [
        measure_drift(trained, sample[trained.name]) for trained in preparation.profile.features
    ]


def measure(config: Config, folder: Path, repeats: int) -> None:
    with spark_session(config, folder / "spark.log") as spark:
        started = time.perf_counter()
        preparation = prepare(spark, config, date.today(), folder)
        print(f"prepare: {time.perf_counter() - started:.1f} s on {os.cpu_count()} cores")
        contenders = {
            "gate": lambda: validate(spark, config, folder, preparation, preparation.profile),
            "by hand": lambda: by_hand(spark, config, folder, preparation),
        }
        # They take turns, and the first round, which warms the JVM for both, is not counted.
        rounds = [
            {name: seconds(work, enough=0) for name, work in contenders.items()} for _ in range(repeats + 1)
        ]
    gate, hand = (median(times[name] for times in rounds[1:]) for name in contenders)
    print(f"gate, first run: {rounds[0]['gate']:.1f} s")
    print(f"gate: {gate:.1f} s; by hand: {hand:.1f} s; ratio {gate / hand:.2f} (medians of {repeats})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--exposures", type=int, default=200_000, help="at most one for each user")
    parser.add_argument("--features", type=int, default=50, help="at least 3")
    parser.add_argument("--repeats", type=int, default=3)
    size = parser.parse_args()
    with TemporaryDirectory() as folder:
        config = load_config(write_tables(Path(folder), Case(size.users, size.exposures, size.features)))
        measure(config, Path(folder), size.repeats)


if __name__ == "__main__":
    main()
