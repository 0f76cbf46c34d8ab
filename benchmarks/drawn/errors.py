"""A method's uplift error on a drawn world. The peers' errors are kept in a file, so each runs once."""

import json
import multiprocessing
from multiprocessing.connection import Connection
from pathlib import Path

import pandas as pd

from benchmarks.accuracy import learner
from benchmarks.drawn.world import World, draw_recipe
from benchmarks.peers import FURTHER_PEERS, PEERS
from benchmarks.reporting import rmse


def error(world: World, method: str) -> float:
    training, test = world.training(), world.test()
    model = learner(method, world.seed, randomised=world.randomised)
    return rmse(model.fit(training.frame, **training.roles, **world.keywords).uplift(test.frame), test.uplift)


def peer_errors(world: World, kept: Path, limit: float) -> pd.Series:
    """Of the peers that finish within `limit` seconds. A higher limit tries the others again."""
    # A change to the generator changes this sum, so that no kept result is set against other data.
    data = f"{world.seed}: {world.training().frame['outcome'].abs().sum():.8g}"
    records = {r["method"]: r for r in map(json.loads, kept.read_text().splitlines()) if r["data"] == data}
    for method in (*PEERS, *FURTHER_PEERS):
        record = records.get(method)
        if not record or (record["error"] is None and record["limit"] < limit):
            found = _error_within(limit, world.seed, method)
            records[method] = {"data": data, "method": method, "limit": limit, "error": found}
            with kept.open("a") as file:
                print(json.dumps(records[method]), file=file)
    return pd.Series({method: record["error"] for method, record in records.items()}, dtype=float).dropna()


def _error_within(limit: float, seed: int, method: str) -> float | None:
    """None when time runs out. A peer that crashes raises EOFError: leaving it out would flatter us."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])  # so that the peers are imported once
    ours, theirs = context.Pipe()
    process = context.Process(target=_send_error, args=(seed, method, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        return ours.recv() if ours.poll(limit) else None
    finally:
        process.kill()
        process.join()


def _send_error(seed: int, method: str, pipe: Connection) -> None:
    pipe.send("started")  # so that the server's start does not count against the limit
    pipe.send(error(World(draw_recipe(seed), seed), method))
