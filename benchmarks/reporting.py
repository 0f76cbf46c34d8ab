"""Figures and tables as the docs hold them."""

import numpy as np
import pandas as pd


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
