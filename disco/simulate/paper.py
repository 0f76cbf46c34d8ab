"""The paper's two worlds: Fig. 3 and Example 1."""

from typing import Literal

import numpy as np
import pandas as pd
from scipy import special, stats

from disco.simulate.experiment import Experiment, assemble

# The paper states neither A nor p.
MIXING = np.array([[1.0, 0.5], [-0.5, 1.0]])
COIN = 0.5
ARMS = [0, 1, 2]


def figure_3(users: int, *, exposures: int = 1, seed: int = 0) -> Experiment:
    """Y = tau(z) T + b(z) + sigma(z) noise, where 3 of 50 features say something about z."""
    random = np.random.default_rng(seed)
    z = random.normal(size=(users, 2))
    x3 = random.normal(size=users)
    blurred = z @ MIXING.T + special.softplus(x3)[:, None] * random.normal(size=(users, 2))
    columns = np.column_stack([blurred, x3, random.random((users, 47)) < COIN])
    features = pd.DataFrame(columns, columns=[f"x{number}" for number in range(1, 51)])

    received = random.integers(3, size=(exposures, users))
    effect, baseline, noise = _mechanism(z)
    outcome = effect * received + baseline + noise * random.normal(size=received.shape)

    mean, variance = _z_given_features(features)
    centre, spread = mean.sum(1) + 1, np.sqrt(2 * variance)
    mean_effect = centre * special.ndtr(centre / spread) + spread * stats.norm.pdf(centre / spread)
    mean_baseline = (mean**2).sum(1) + 2 * variance
    return assemble(
        features, ARMS, received, outcome, _by_arm(mean_effect, mean_baseline), _by_arm(effect, baseline)
    )


def figure_3_posterior(frame: pd.DataFrame) -> pd.DataFrame:
    """E[Y(t) | x, t, y] in the world of Fig. 3, by importance sampling: the best Layer 3 answer."""
    draws = special.ndtri(stats.qmc.Sobol(2, seed=0).random(8192))
    mean, variance = _z_given_features(frame)
    answers = np.empty((len(frame), 2))
    for row, (arm, outcome) in enumerate(zip(frame["arm"], frame["outcome"], strict=True)):
        effect, baseline, noise = _mechanism(mean[row] + np.sqrt(variance[row]) * draws)
        surprise = (outcome - effect * arm - baseline) / noise
        weights = special.softmax(-0.5 * surprise**2 - np.log(noise))
        answers[row] = weights @ effect, weights @ baseline
    return pd.DataFrame(_by_arm(answers[:, 0], answers[:, 1]), index=frame.index, columns=ARMS)


def example_1(
    users: int, noises: Literal["identical", "correlated", "independent"], *, seed: int = 0
) -> tuple[Experiment, pd.DataFrame]:
    """Y(t) = 0.5 [x0 = 1] (t + 1) + 0.1 x2 noise(t), and each user's `y0`, `y1` and their `correlation`.

    The three patterns give the same observed data. When correlated, the correlation is x1.
    """
    random = np.random.default_rng(seed)
    features = pd.DataFrame(
        {
            "x0": random.integers(2, size=users),
            "x1": random.integers(1, 10, size=users) / 10,
            "x2": random.integers(1, 4, size=users),
        }
    )
    received = random.integers(2, size=users)
    patterns = {
        "identical": np.ones(users),
        "correlated": features["x1"].to_numpy(),
        "independent": np.zeros(users),
    }
    correlation = patterns[noises]
    seen, fresh = random.normal(size=(2, users))
    unseen = correlation * seen + np.sqrt(1 - correlation**2) * fresh
    expected = 0.5 * features[["x0"]].to_numpy() * [1, 2]
    noise = np.where(received[:, None] == [0, 1], seen[:, None], unseen[:, None])
    potential = expected + 0.1 * features[["x2"]].to_numpy() * noise
    experiment = assemble(features, [0, 1], received, potential[np.arange(users), received], expected)
    return experiment, pd.DataFrame(potential, columns=["y0", "y1"]).assign(correlation=correlation)


def _mechanism(z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """tau(z), b(z) and sigma(z)."""
    first, second = z.T
    return np.maximum(z.sum(1) + 1, 0), (z**2).sum(1), np.abs(first - second)


def _z_given_features(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """z given x is normal, with one variance for both parts, because A'A is a multiple of I."""
    blur = special.softplus(frame["x3"].to_numpy()) ** 2
    total = blur + (MIXING[:, 0] ** 2).sum()
    return frame[["x1", "x2"]].to_numpy() @ MIXING / total[:, None], blur / total


def _by_arm(effect: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    return np.asarray(baseline[:, None] + np.outer(effect, ARMS))
