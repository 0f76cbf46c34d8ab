"""How often 95% intervals hold the true uplift on drawn worlds, and their score beside the two forests'.

    python -m benchmarks.drawn.intervals interval_peers.jsonl FIRST_SEED COUNT

The forests' figures are kept in the file, so each runs once.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy import learner
from benchmarks.drawn.arguments import parser_for, worlds
from benchmarks.drawn.errors import kept_errors
from benchmarks.drawn.world import World
from benchmarks.reporting import markdown

FORESTS = ("Causal forest", "BCF")
LEVEL = 0.95
USERS = 5_000


def figures(world: World, method: str) -> dict[str, float]:
    """Over all offers. The interval score (Gneiting and Raftery 2007) is the width plus 40 times any miss."""
    training, test = world.training(), world.test()
    model = learner(method, world.seed, randomised=world.randomised)
    model.fit(training.frame, **training.roles, **world.keywords)
    truth = test.uplift[:USERS]
    low, high = (end[truth.columns] for end in model.uplift_interval(test.frame[:USERS], LEVEL))
    miss = np.maximum(low - truth, truth - high).clip(lower=0)
    score = high - low + 2 / (1 - LEVEL) * miss
    return {"coverage": float((miss == 0).mean(axis=None)), "score": float(score.mean(axis=None))}


def compare(world: World, kept: Path, limit: int, most_rows: int) -> dict[str, float]:
    peers = kept_errors(figures, FORESTS if world.recipe.rows <= most_rows else (), world, kept, limit)
    found = {"DiscoModel": figures(world, "DiscoModel")} | peers
    named = {f"{method} {name}": figure for method, each in found.items() for name, figure in each.items()}
    return named | {"noise": world.noise}


def report(table: pd.DataFrame) -> None:
    print(markdown(table))
    coverage = table["DiscoModel coverage"]
    print(f"Mean coverage {coverage.mean():.1%}, and 75% or more in {(coverage >= 0.75).sum()} worlds.\n")
    against = {}
    for peer in (peer for peer in FORESTS if f"{peer} score" in table):
        both = table.dropna(subset=f"{peer} score")
        ours, theirs = both["DiscoModel score"], both[f"{peer} score"]
        against[peer] = {
            "worlds": len(both),
            "its coverage": both[f"{peer} coverage"].mean(),
            "worlds where ours scores lower": (ours < theirs).sum(),
            "geometric mean of the ratio": np.exp(np.log(ours / theirs).mean()),
            "ratio of means, in units of noise": (ours / both["noise"]).mean()
            / (theirs / both["noise"]).mean(),
            "ratio of means, in outcomes' units": ours.mean() / theirs.mean(),
        }
    print(markdown(pd.DataFrame(against)))


def main() -> None:
    parser = parser_for(__doc__, limit=90)
    parser.add_argument("--rows", type=int, default=20_000, help="the forests skip larger worlds")
    chosen = parser.parse_args()
    rows = {world.seed: compare(world, chosen.peers, chosen.limit, chosen.rows) for world in worlds(chosen)}
    report(pd.DataFrame.from_dict(rows, orient="index").rename_axis("seed"))


if __name__ == "__main__":
    main()
