"""Uplift accuracy of a default DiscoModel beside the peers.

    python -m benchmarks.accuracy results.jsonl

Each finished fit is added to the file, so an interrupted run goes on where it stopped.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import public_data
from benchmarks.peers import PEERS, Peer
from benchmarks.reporting import TEST_SEED, markdown, rmse
from disco import DiscoModel, metrics
from disco.simulate import paper, worlds
from disco.simulate.experiment import Experiment

METHODS = ("DiscoModel", *PEERS)
SEEDS = (0, 1, 2)

Figures = dict[str, float]


def learner(method: str, seed: int, *, randomised: bool = True) -> Any:
    return DiscoModel(seed) if method == "DiscoModel" else Peer(method, seed=seed, randomised=randomised)


def simulated(world: Callable[..., Experiment], rows: int, method: str, seed: int) -> Figures:
    training = world(rows, seed=seed)
    test = world(200_000 if world is paper.figure_3 else 30_000, seed=TEST_SEED + seed)
    uplift = learner(method, seed).fit(training.frame, **training.roles).uplift(test.frame)
    figures = {"error": rmse(uplift, test.uplift)}
    if world is paper.figure_3:
        for offer in uplift:
            arguments = _one_offer(uplift, test.frame["arm"], 0, offer, test.frame["outcome"])
            figures[f"normalised AUUC, arm {offer}"] = metrics.normalised_auuc(*arguments)
    return figures


def semi_synthetic(read: Callable[[int], Experiment], instances: int, method: str, seed: int) -> Figures:
    """The mean over the instances, each tested on every fifth row."""
    errors = []
    for instance in range(1, instances + 1):
        world = read(instance)
        test = world.frame.index % 5 == 0
        model = learner(method, seed, randomised=False).fit(world.frame[~test], **world.roles)
        errors.append(rmse(model.uplift(world.frame[test]), world.uplift[test]))
    return {"error": float(np.mean(errors))}


def _one_offer(
    uplift: pd.DataFrame, arm: pd.Series, control: Any, offer: Any, outcome: pd.Series
) -> tuple[pd.Series, ...]:
    rows = arm.isin([control, offer])
    return uplift.loc[rows, offer], arm[rows] == offer, outcome[rows]


CASES: dict[str, Callable[[str, int], Figures]] = {
    "Paper's world, 10,000": partial(simulated, paper.figure_3, 10_000),
    "Paper's world, 100,000": partial(simulated, paper.figure_3, 100_000),
    "Revenue, 20,000": partial(simulated, worlds.revenue, 20_000),
    "Constant effect, 20,000": partial(simulated, worlds.constant_effect, 20_000),
    "Retention, 20,000": partial(simulated, worlds.retention, 20_000),
    "Retention, 100,000": partial(simulated, worlds.retention, 100_000),
    "IHDP": partial(semi_synthetic, public_data.ihdp, 10),
    "ACIC": partial(semi_synthetic, public_data.acic, 5),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=CASES)
    arguments = parser.parse_args()
    arguments.results.touch()
    records = [json.loads(line) for line in arguments.results.read_text().splitlines()]
    done = {(record["case"], record["method"], record["seed"]) for record in records}
    for case, method, seed in product(arguments.cases, arguments.methods, SEEDS):
        if (case, method, seed) not in done:
            records.append({"case": case, "method": method, "seed": seed, **CASES[case](method, seed)})
            with arguments.results.open("a") as file:
                print(json.dumps(records[-1]), file=file)

    figures = pd.DataFrame(records).melt(["case", "method", "seed"], var_name="figure").dropna()
    means = figures.pivot_table("value", ["figure", "case"], "method", sort=False).reindex(columns=METHODS)
    errors = means.loc["error"]
    print(
        markdown(
            errors.assign(**{"Ratio to best peer": errors["DiscoModel"] / errors[list(PEERS)].min(axis=1)})
        )
    )
    print(markdown(means.drop(index="error").swaplevel()))


if __name__ == "__main__":
    main()
