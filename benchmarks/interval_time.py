"""What intervals add to the score stage, in processor seconds for one worker's reading, scoring and writing.

python -m benchmarks.interval_time

The stage's fixed costs and its counterfactuals are left out, so the whole stage slows by less.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.reporting import markdown
from disco import DiscoModel
from disco.model.published import nightly_columns
from disco.simulate import paper, worlds
from disco_pipelines.distributed.batches import read_file

ROWS, USERS, ROUNDS = 20_000, 500_000, 5


def seconds(model: DiscoModel, folder: Path) -> float:
    started = time.process_time()
    for users in read_file(folder / "users.parquet", list(model.used_features)):
        scores = pa.table(nightly_columns(model, users, None, 0))
        pq.write_table(scores, folder / "scores.parquet", use_dictionary=False)
    return time.process_time() - started


def main() -> None:
    found = {}
    for world in (paper.figure_3, worlds.retention, worlds.revenue):
        training = world(ROWS)
        with TemporaryDirectory() as name:
            folder, model = Path(name), DiscoModel().fit(training.frame, **training.roles)
            model.save(folder)
            without = DiscoModel.load(folder)
            without.predictor.uncertainty = None
            world(USERS, seed=1).frame.to_parquet(folder / "users.parquet")
            rounds = [
                {"Without": seconds(without, folder), "With": seconds(model, folder)} for _ in range(ROUNDS)
            ]
        found[world.__name__] = pd.DataFrame(rounds).median()
    table = pd.DataFrame(found).T
    print(markdown(table.assign(Ratio=table["With"] / table["Without"])))


if __name__ == "__main__":
    main()
