"""A population's features, and the signals through which they act on outcomes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr

FACTORS = 3
# How a standard normal is shown to the model.
KINDS = {
    "normal": lambda z: z,
    "uniform": ndtr,
    "skewed": lambda z: np.exp(1.2 * z + 3),
    "count": lambda z: np.floor(np.exp(z)),
    "flag": lambda z: (z > 0.5).astype(float),
}


@dataclass(frozen=True)
class Users:
    frame: pd.DataFrame
    signals: np.ndarray  # (users, numbers), each of about unit variance
    codes: np.ndarray  # (users, labels)


class Population:
    """A signal depends only on the value that is shown, so the true effect given the features is exact."""

    def __init__(
        self, random: np.random.Generator, numbers: int, correlation: float, levels: tuple[int, ...]
    ) -> None:
        loadings = random.normal(size=(FACTORS, numbers))
        self.loadings = np.sqrt(correlation) * loadings / np.linalg.norm(loadings, axis=0)
        self.own = np.sqrt(1 - correlation)
        self.kinds = random.choice(list(KINDS), numbers, p=random.dirichlet(np.ones(len(KINDS))))
        self.gaps = np.where(random.random(numbers) < 0.15, random.uniform(0, 0.3, numbers), 0)
        self.logged = np.isin(self.kinds, ["skewed", "count"]) & (random.random(numbers) < 0.7)
        self.frequencies = [np.arange(1, count + 1) ** -random.uniform(0.5, 1.2) for count in levels]
        self.names = [random.permutation(count) for count in levels]  # so that a name gives no rank away
        reference = self._acting(self._values(random, 20_000))
        self.centre, self.spread = np.nanmean(reference, axis=0), np.nanstd(reference, axis=0)

    def draw(self, random: np.random.Generator, users: int) -> Users:
        values = self._values(random, users)
        frame = pd.DataFrame(values).add_prefix("x")
        codes = np.empty((users, len(self.names)), int)
        for column, (frequency, names) in enumerate(zip(self.frequencies, self.names, strict=True)):
            codes[:, column] = random.choice(len(names), users, p=frequency / frequency.sum())
            frame[f"label{column}"] = np.char.add("L", names.astype(str))[codes[:, column]]
        signals = np.nan_to_num((self._acting(values) - self.centre) / self.spread).clip(-4, 4)
        return Users(frame, signals, codes)

    def _values(self, random: np.random.Generator, users: int) -> np.ndarray:
        shared = random.normal(size=(users, FACTORS)) @ self.loadings
        latent = shared + self.own * random.normal(size=shared.shape)
        values = np.column_stack([KINDS[kind](z) for kind, z in zip(self.kinds, latent.T, strict=True)])
        return np.where(random.random(values.shape) < self.gaps, np.nan, values)

    def _acting(self, values: np.ndarray) -> np.ndarray:
        return np.log1p(values, out=values.copy(), where=self.logged)
