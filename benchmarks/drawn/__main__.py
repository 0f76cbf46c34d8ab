"""Uplift error of a default DiscoModel over the best peer's, on worlds drawn at random.

    python -m benchmarks.drawn peers.jsonl FIRST_SEED COUNT

The peers' errors are kept in the file, so each runs once. DiscoModel is fitted anew every time.
"""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.drawn.arguments import parser_for, worlds
from benchmarks.drawn.errors import error, peer_errors
from benchmarks.drawn.world import World
from benchmarks.reporting import markdown
from disco.errors import DataError

LOSS = 1.15  # a ratio above this counts as a lost world


def compare(world: World, kept: Path, limit: int) -> dict[str, object]:
    peers = peer_errors(world, kept, limit)
    if peers.empty:
        raise SystemExit(f"No peer finished world {world.seed}. Raise --limit.")
    try:
        ours = error(world, "DiscoModel")
    except DataError as refusal:
        print(f"World {world.seed} was refused: {refusal}")
        ours = np.inf
    # Where there is no effect, an error can be 0. The floor is a quarter of a difference in means' error.
    floor = world.noise * np.sqrt(2 * world.recipe.arms / world.recipe.rows) / 4
    return {
        **asdict(world.recipe),
        "DiscoModel": ours,
        "peers finished": len(peers),
        "best peer": peers.idxmin(),
        "its error": peers.min(),
        "ratio": max(ours, floor) / max(peers.min(), floor),
    }


def main() -> None:
    arguments = parser_for(__doc__, limit=600).parse_args()
    rows = {world.seed: compare(world, arguments.peers, arguments.limit) for world in worlds(arguments)}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("seed")
    print(markdown(table))
    ratios = table["ratio"]
    print(f"Geometric mean {np.exp(np.log(ratios).mean()):.2f}.", end=" ")
    print(f"{(ratios > LOSS).sum()} of {len(ratios)} worlds are above {LOSS}.")


if __name__ == "__main__":
    main()
