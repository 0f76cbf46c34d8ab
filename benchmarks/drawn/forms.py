"""The forms in which a baseline or an effect depends on the features. Each is drawn at random."""

from collections.abc import Callable

import numpy as np

from benchmarks.drawn.features import Users

Surface = Callable[[Users], np.ndarray]
Form = Callable[[np.random.Generator, Users], Surface]


def dense(random: np.random.Generator, reference: Users) -> Surface:
    weights = random.normal(size=reference.signals.shape[1])
    return lambda users: users.signals @ weights


def sparse(random: np.random.Generator, reference: Users) -> Surface:
    chosen, weights = _few(random, reference)
    return lambda users: users.signals[:, chosen] @ weights


def smooth(random: np.random.Generator, reference: Users) -> Surface:
    """A sum of random Fourier features of a few signals: near a draw from a Gaussian process."""
    chosen, _ = _few(random, reference)
    frequencies = random.normal(size=(len(chosen), 12)) * random.uniform(0.7, 1.8) / np.sqrt(len(chosen))
    phases = random.uniform(0, 2 * np.pi, 12)
    return lambda users: np.cos(users.signals[:, chosen] @ frequencies + phases).sum(1)


def thresholds(random: np.random.Generator, reference: Users) -> Surface:
    """Steps, of which about half apply only past the step before."""
    chosen, heights = _few(random, reference)
    cuts, nested = random.uniform(-0.4, 1, len(chosen)), random.random(len(chosen)) < 0.5

    def surface(users: Users) -> np.ndarray:
        past = users.signals[:, chosen] > cuts
        return (past & (np.roll(past, 1, axis=1) | ~nested)) @ heights

    return surface


def interactions(random: np.random.Generator, reference: Users) -> Surface:
    """Products of two signals, less the line that fits them best, so that no signal has a slope alone."""
    chosen, weights = _few(random, reference, least=2)

    def products(users: Users) -> np.ndarray:
        return (users.signals[:, chosen[1:]] * users.signals[:, chosen[:-1]]) @ weights[1:]

    slopes = np.linalg.lstsq(reference.signals[:, chosen], products(reference))[0]
    return lambda users: products(users) - users.signals[:, chosen] @ slopes


def by_label(random: np.random.Generator, reference: Users) -> Surface:
    """A value for each level of the first label."""
    values = random.normal(size=10_000)
    return lambda users: values[users.codes[:, 0]]


FORMS: dict[str, Form] = {
    "dense": dense,
    "sparse": sparse,
    "smooth": smooth,
    "thresholds": thresholds,
    "interactions": interactions,
    "by label": by_label,
}


def standard(form: str, random: np.random.Generator, reference: Users) -> Surface:
    """A surface of this form, with mean 0 and variance 1."""
    surface = FORMS[form](random, reference)
    values = surface(reference)
    centre, spread = values.mean(), values.std()
    return lambda users: (surface(users) - centre) / spread


def _few(random: np.random.Generator, reference: Users, least: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Up to five signals, each with a weight that is not near 0."""
    count = random.integers(least, 6)
    chosen = random.choice(reference.signals.shape[1], count, replace=False)
    return chosen, random.choice([-1, 1], count) * random.uniform(0.5, 1.5, count)
