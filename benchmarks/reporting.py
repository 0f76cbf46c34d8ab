"""Figures and tables as the docs hold them."""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd

TEST_SEED = 1_000  # of the rows that are never tuned on


def rmse(answers: pd.DataFrame, truth: pd.DataFrame) -> float:
    """Over all rows and arms, matched by label."""
    return float(np.sqrt(np.mean((answers[truth.columns] - truth).to_numpy() ** 2)))


def markdown(table: pd.DataFrame) -> str:
    def cell(value: object) -> str:
        if not isinstance(value, float):
            return str(value)
        return "" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"

    flat = table.reset_index()
    rows = [flat.columns, ["---"] * flat.shape[1], *flat.itertuples(index=False)]
    return "".join(f"| {' | '.join(map(cell, row))} |\n" for row in rows)


def seconds(work: Callable[[], object], enough: float = 1.0) -> float:
    """The median time of as many calls as fit in `enough` seconds, and of at least one."""
    times: list[float] = []
    while not times or sum(times) < enough:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return float(np.median(times))
