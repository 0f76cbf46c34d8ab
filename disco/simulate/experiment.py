"""A simulated experiment, with the truth beside it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Experiment:
    frame: pd.DataFrame  # the features, `arm` and `outcome`; `user` and `time` when users repeat
    features: list[str]
    expected: pd.DataFrame  # E[Y(t) | x], the best Layer 2 answer: a column for each arm, control first
    unit_means: pd.DataFrame  # E[Y(t) | user], which also knows what the features do not show

    @property
    def uplift(self) -> pd.DataFrame:
        return self.expected.iloc[:, 1:].sub(self.expected.iloc[:, 0], axis=0)

    @property
    def roles(self) -> dict[str, Any]:
        """The keywords for `DiscoModel.fit`."""
        repeats = {"user_id": "user", "time": "time"} if "user" in self.frame else {}
        return {
            "features": self.features,
            "treatment": "arm",
            "control": self.expected.columns[0],
            "outcome": "outcome",
            **repeats,
        }


def assemble(
    features: pd.DataFrame,
    arms: list[Any],
    received: np.ndarray,
    outcome: np.ndarray,
    expected: np.ndarray,
    unit_means: np.ndarray | None = None,
) -> Experiment:
    """`received` and `outcome` are (users,) or (exposures, users); the truths are (users, arms)."""
    exposures = len(np.atleast_2d(received))
    user = np.tile(np.arange(len(features)), exposures)
    frame = features.iloc[user].reset_index(drop=True)
    frame = frame.assign(arm=np.array(arms)[received.ravel()], outcome=outcome.ravel())
    if exposures > 1:
        frame = frame.assign(user=user, time=np.repeat(np.arange(exposures), len(features)))
    return Experiment(
        frame,
        list(features.columns),
        pd.DataFrame(expected[user], columns=arms),
        pd.DataFrame((expected if unit_means is None else unit_means)[user], columns=arms),
    )
