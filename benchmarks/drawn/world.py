"""A whole world from one seed: its users, what each arm does to them, and who was given which."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from benchmarks.drawn.features import Population, Users
from benchmarks.drawn.forms import FORMS, standard
from benchmarks.drawn.outcomes import OUTCOMES
from disco.simulate.experiment import Experiment, assemble

EFFECTS = ("none", "constant", *FORMS)
ASSIGNMENTS = ("even", "95/5", "policy", "targeted")
ROWS_PER_ARM = 1_000  # at least, on average


@dataclass(frozen=True)
class Recipe:
    rows: int
    numbers: int
    correlation: float  # the share of each number's variance that common factors explain
    levels: tuple[int, ...]  # of each label
    effect: str
    strength: float  # the effect's standard deviation, over the outcome's
    arms: int
    outcome: str
    assignment: str


def draw_recipe(seed: int) -> Recipe:
    random = np.random.default_rng([seed, 0])

    def between(low: float, high: float) -> float:
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    effect, outcome = str(random.choice(EFFECTS)), str(random.choice(list(OUTCOMES)))
    arms = round(2 * 25 ** random.beta(0.6, 1.6))
    labels = random.integers(effect == "by label", 4)
    return Recipe(
        rows=round(between(max(arms * ROWS_PER_ARM, 30_000 * (outcome == "rare")), 300_000)),
        numbers=round(between(5, 150)),
        correlation=round(random.uniform(0, 0.8), 2),
        levels=tuple(round(between(3, 3_000)) for _ in range(labels)),
        effect=effect,
        strength=round(between(0.04, 0.5), 3),
        arms=arms,
        outcome=outcome,
        assignment=str(random.choice(ASSIGNMENTS, p=[0.4, 0.2, 0.2, 0.2])),
    )


class World:
    def __init__(self, recipe: Recipe, seed: int) -> None:
        random, offers = np.random.default_rng([seed, 1]), recipe.arms - 1
        self.recipe, self.seed, self.outcome = recipe, seed, OUTCOMES[recipe.outcome]
        self.population = Population(random, recipe.numbers, recipe.correlation, recipe.levels)
        reference = self.population.draw(random, 20_000)

        forms = [form for form in FORMS if recipe.levels or form != "by label"]
        self.baselines = [standard(form, random, reference) for form in random.choice(forms, 3)]
        self.baseline_weights = np.sqrt(random.dirichlet(np.ones(3))) * random.uniform(0.4, 1.5)
        baseline = self._baseline(reference)
        self.noise = self.outcome.draw(random, baseline, np.ones(len(baseline))).std()

        # The first surface is common to all offers, and each has one of its own.
        varies = recipe.effect in FORMS
        self.surfaces = [standard(recipe.effect, random, reference) for _ in range(recipe.arms * varies)]
        self.common = random.uniform(0.3, 1)
        active = np.append(True, random.random(offers - 1) > 0.2) & (recipe.effect != "none")
        self.sizes = active * random.uniform(0.5, 1.3, offers) * recipe.strength * self.noise
        self.average = random.uniform(0.2, 1.2)
        # Half the effects that vary in a positive outcome are in proportion to the user's baseline.
        proportional = varies and self.outcome.low > 0 and random.random() < 0.5
        self.usual_baseline = baseline.mean() if proportional else None
        self.order_sizes = np.append(1, np.where(active, random.uniform(0.6, 1.3, offers), 1))

        self.hunch = standard("dense", random, reference)
        self.tastes = np.append(0, random.uniform(0.4, 1.2, offers))
        self.explored = random.uniform(0.05, 0.2)
        self.mostly_treated = random.random() < 0.5 or recipe.rows / offers < 2 * ROWS_PER_ARM

    @property
    def randomised(self) -> bool:
        """Whether every user had the same chances."""
        return self.recipe.assignment in ("even", "95/5")

    @property
    def keywords(self) -> dict[str, Any]:
        """For `fit`, beside the experiment's roles."""
        return {"propensity": "propensity"} if self.recipe.assignment == "policy" else {}

    def training(self) -> Experiment:
        return self._experiment(np.random.default_rng([self.seed, 2]), self.recipe.rows)

    def test(self) -> Experiment:
        return self._experiment(np.random.default_rng([self.seed, 3]), 20_000)

    def _experiment(self, random: np.random.Generator, rows: int) -> Experiment:
        users, row = self.population.draw(random, rows), np.arange(rows)
        expected = self._expected(users)
        chances = self._chances(users, expected)
        received = random.multinomial(1, chances).argmax(1)
        outcome = self.outcome.draw(random, expected[row, received], self.order_sizes[received])
        arms = ["control", *(f"offer {arm}" for arm in range(1, self.recipe.arms))]
        experiment = assemble(users.frame, arms, received, outcome, expected)
        if not self.keywords:
            return experiment
        return replace(experiment, frame=experiment.frame.assign(propensity=chances[row, received]))

    def _index(self, users: Users) -> np.ndarray:
        return self.baseline_weights @ np.array([surface(users) for surface in self.baselines])

    def _baseline(self, users: Users) -> np.ndarray:
        return self.outcome.baseline(self._index(users))

    def _expected(self, users: Users) -> np.ndarray:
        baseline, effects = self._baseline(users)[:, None], self.average * self.sizes
        if self.surfaces:
            common, *own = (surface(users) for surface in self.surfaces)
            shapes = np.sqrt(self.common) * common + np.sqrt(1 - self.common) * np.array(own)
            effects = effects + shapes.T * self.sizes
        if self.usual_baseline:
            effects = effects * baseline / self.usual_baseline
        return np.hstack([baseline, baseline + effects]).clip(self.outcome.low, self.outcome.high)

    def _chances(self, users: Users, expected: np.ndarray) -> np.ndarray:
        """(users, arms)."""
        arms, hunch = self.recipe.arms, self.hunch(users)[:, None]
        if self.recipe.assignment == "targeted":
            appeal = (hunch + self._index(users)[:, None]) / np.sqrt(2)
            return 0.94 * softmax(appeal * self.tastes, axis=1) + 0.06 / arms
        if self.recipe.assignment == "policy":
            # The policy half knows the effects, and gives its favourite to the users above the median.
            gain = (expected - expected[:, :1])[:, 1:] / (self.recipe.strength * self.noise)
            guess = gain + hunch * self.tastes[1:]
            chosen = np.where(guess.max(1) > np.median(guess.max(1)), 1 + guess.argmax(1), 0)
            return (1 - self.explored) * np.eye(arms)[chosen] + self.explored / arms
        control = 1 / arms if self.recipe.assignment == "even" else 0.05 if self.mostly_treated else 0.95
        return np.broadcast_to([control, *[(1 - control) / (arms - 1)] * (arms - 1)], expected.shape)
