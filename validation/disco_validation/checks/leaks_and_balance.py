"""Finds features that were measured after the offer, because they predict the arm or copy the outcome."""

from collections.abc import Iterator

import pandas as pd

from disco.config import Config
from disco.data.balance import imbalances
from disco.data.gate_result import Check, verdict
from disco.data.leaks import leaks
from disco.data.profile import Treatment


def check_balance(sample: pd.DataFrame, config: Config, treatment: Treatment) -> Iterator[Check]:
    faults = imbalances(sample, config.features, treatment, logged=bool(config.exposures.propensity))
    faults = {name: f"{fault} {_causes_of_imbalance(config)}" for name, fault in faults.items()}
    yield from _verdicts("balance", "No feature predicts the arm.", faults)


def _causes_of_imbalance(config: Config) -> str:
    if column := config.exposures.random_column:
        return (
            f"It was measured after the offer, or the rows that column {column!r} marks as `random` "
            "were targeted without the right `propensity`."
        )
    causes = "It was measured after the offer, or offers were targeted without the right `propensity`."
    advice = (
        " If rules chose the offers, say so under [exposures]: `random = false`, "
        'or `random = "COLUMN"` if a column marks rows that were assigned at random.'
    )
    return causes if config.offers else causes + advice


def check_leaks(sample: pd.DataFrame, config: Config) -> Iterator[Check]:
    faults = leaks(sample, config.features, config.exposures.outcome)
    yield from _verdicts("leak", "No feature copies the outcome.", faults)


def _verdicts(kind: str, holds: str, faults: dict[str, str]) -> list[Check]:
    failed = [verdict(f"{kind}:{name}", holds, fault) for name, fault in faults.items()]
    return failed or [verdict(kind, holds, None)]
