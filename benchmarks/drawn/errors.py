"""A method's uplift error on a drawn world. The peers' errors are kept in a file, so each runs once."""

import json
import multiprocessing
import resource
import signal
from collections.abc import Callable, Sequence
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.accuracy import learner
from benchmarks.drawn.world import World, draw_recipe
from benchmarks.peers import FURTHER_PEERS, PEERS
from benchmarks.reporting import rmse

Measure = Callable[[World, str], Any]  # a method's error on a world, as anything that JSON can hold


def error(world: World, method: str) -> float:
    training, test = world.training(), world.test()
    model = learner(method, world.seed, randomised=world.randomised)
    return rmse(model.fit(training.frame, **training.roles, **world.keywords).uplift(test.frame), test.uplift)


def peer_errors(world: World, kept: Path, limit: int) -> pd.Series:
    return pd.Series(kept_errors(error, (*PEERS, *FURTHER_PEERS), world, kept, limit), dtype=float)


def kept_errors(
    measure: Measure, peers: Sequence[str], world: World, kept: Path, limit: int
) -> dict[str, Any]:
    """Of the peers that finish within `limit` processor seconds. A higher limit tries the others again."""
    kept.touch()
    # A change to the generator changes this sum, so that no kept result is set against other data.
    data = f"{world.seed}: {world.training().frame['outcome'].abs().sum():.8g}"
    records = {r["method"]: r for r in map(json.loads, kept.read_text().splitlines()) if r["data"] == data}
    for method in peers:
        record = records.get(method)
        if not record or (record["error"] is None and record["limit"] < limit):
            found = _error_within(limit, measure, world.seed, method)
            records[method] = {"data": data, "method": method, "limit": limit, "error": found}
            with kept.open("a") as file:
                print(json.dumps(records[method]), file=file)
    return {method: record["error"] for method, record in records.items() if record["error"] is not None}


def _error_within(limit: int, measure: Measure, seed: int, method: str) -> Any:
    """None when time runs out. A peer that crashes stops the run: leaving it out would flatter us."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])  # so that the peers are imported once
    results = context.SimpleQueue()
    process = context.Process(target=_send_error, args=(limit, measure, seed, method, results))
    process.start()
    process.join()
    if process.exitcode == -signal.SIGXCPU:
        return None
    if process.exitcode:
        raise SystemExit(f"The {method} crashed on world {seed}.")
    return results.get()


def _send_error(limit: int, measure: Measure, seed: int, method: str, results: SimpleQueue) -> None:
    # Processor time, so that a busy machine leaves out no more peers than an idle one.
    resource.setrlimit(resource.RLIMIT_CPU, (limit, resource.RLIM_INFINITY))
    results.put(measure(World(draw_recipe(seed), seed), method))
