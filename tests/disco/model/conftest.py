import numpy as np
import pandas as pd
import pytest

from disco import DiscoModel
from disco.simulate import worlds


@pytest.fixture(scope="session")
def fit():
    """Fits a frame whose arm is `t`, whose outcome is `y`, and whose features start with x."""

    def fit_frame(frame, control=0, *, max_steps=None, **roles):
        features = [name for name in frame if name.startswith("x")]
        roles = {"features": features, "treatment": "t", "control": control, "outcome": "y"} | roles
        return DiscoModel(max_steps=max_steps).fit(frame, **roles)

    return fit_frame


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def users(random):
    def draw(count, treated=0.5):
        x1, x2 = random.normal(size=(2, count))
        return pd.DataFrame({"x1": x1, "x2": x2, "t": (random.random(count) < treated).astype(int)})

    return draw


@pytest.fixture(scope="session")
def retention():
    """A binary experiment with gaps and categories, and a model of it."""
    world = worlds.retention(20_000, seed=11)
    return world, DiscoModel(max_steps=150).fit(world.frame, **world.roles)


@pytest.fixture(scope="session")
def revenue():
    world = worlds.revenue(20_000, seed=11)
    return world, DiscoModel(max_steps=150).fit(world.frame, **world.roles)


@pytest.fixture(scope="session")
def mostly_trait():
    world = worlds.trait_and_luck(5_000, 0.8, seed=11)
    return world, DiscoModel().fit(world.frame, **world.roles)
