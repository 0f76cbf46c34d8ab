"""Parquet to Parquet on Ray Data: with DiscoModel, with the fastest peer, and with no model.

python -m benchmarks.parquet_scoring --users 8_000_000
"""

import argparse
import shutil
from collections.abc import Callable
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.reporting import markdown, seconds
from disco import DiscoModel
from disco.config.runtime import Ray
from disco.data import columns
from disco.simulate import paper
from disco_pipelines.engines import ray_session

USERS_PER_FILE = 500_000
ROUNDS = 3
PEER = "DR-learner"  # the fastest


def write_population(folder: Path, users: int) -> None:
    folder.mkdir()
    for start in range(0, users, USERS_PER_FILE):
        world = paper.figure_3(min(USERS_PER_FILE, users - start), seed=start + 1)
        frame = world.frame[world.features].astype("float32")
        frame = frame.assign(**{columns.USER_ID: frame.index + start, columns.ELIGIBLE: True})
        pq.write_table(pa.table(frame), folder / f"{start}.parquet")


def measure(folder: Path, users: int) -> pd.Series:
    from benchmarks.peers import Peer  # not at the top, so that `benchmarks.gpu` needs no peer
    from disco_pipelines.distributed.batches import map_parquet
    from disco_pipelines.distributed.scoring_job import Scorer

    source, target, world = folder / "population", folder / "scores", paper.figure_3(100_000)
    write_population(source, users)
    model, peer = (learner.fit(world.frame, **world.roles) for learner in (DiscoModel(), Peer(PEER)))
    model.save(folder / "model")
    scorer, features = Scorer(folder / "model", 1, date.today()), world.features

    def no_model(batch: pa.Table) -> pa.Table:
        # As many columns of scores as the model writes, and as hard to compress.
        scores = {f"score_{number}": batch[f"x{number % 3 + 1}"] for number in range(5)}
        return scorer.published(batch, scores)

    def with_peer(batch: pa.Table) -> pa.Table:
        uplift = peer.uplift(batch.select(features).to_pandas())
        return scorer.published(batch, {f"uplift_{offer}": uplift[offer].to_numpy() for offer in uplift})

    read_by_model = [columns.USER_ID, columns.ELIGIBLE, *{*model.used_features, "x1", "x2", "x3"}]
    jobs = {
        "No model, all columns": lambda: map_parquet(source, None, no_model, target),
        "No model, the columns that DiscoModel reads": lambda: map_parquet(
            source, read_by_model, no_model, target
        ),
        "DiscoModel": lambda: scorer.write_scores(source, target),
        PEER: lambda: map_parquet(source, None, with_peer, target),
    }

    def rate(job: Callable[[], object]) -> float:
        shutil.rmtree(target, ignore_errors=True)
        return users / seconds(job, enough=0)

    # The jobs take turns, and the first round, which pays for the workers' imports, is not counted.
    rounds = pd.DataFrame([{name: rate(job) for name, job in jobs.items()} for _ in range(1 + ROUNDS)])
    return rounds[1:].median().rename("Rows/s").rename_axis("Job")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=8_000_000)
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder, ray_session(Ray()):
        print(markdown(measure(Path(folder), arguments.users).to_frame()))


if __name__ == "__main__":
    main()
