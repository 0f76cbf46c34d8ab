"""The command line that the benchmarks on drawn worlds share."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from benchmarks.drawn.world import World, draw_recipe


def parser_for(description: str | None, limit: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("peers", type=Path)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument(
        "--limit", type=int, default=limit, help="processor seconds for one peer on one world"
    )
    return parser


def worlds(arguments: argparse.Namespace) -> Iterator[World]:
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        yield World(draw_recipe(seed), seed)
