"""Users who are exposed again and again, and who differ in ways that only their histories show."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, softmax

FEATURES = [f"x{number}" for number in range(5)]
DAYS_APART = 7
ORDER_SPREAD = 0.7
PARTICLES = 2048


class Panel(NamedTuple):
    log: pd.DataFrame  # the features, `user`, `time`, `arm`, `propensity` and `outcome`
    users: pd.DataFrame  # the features, `user` and `time`, at the next visit


@dataclass(frozen=True)
class PanelWorld:
    outcome: Literal["binary", "revenue", "count", "continuous"] = "binary"
    offers: int = 1
    visits: int = 12
    traits: float = 1  # the size of the hidden differences in habit and in response
    two_kinds: bool = False  # a quarter of the users respond, and the rest do not
    half_life: float = np.inf  # of the traits, in visits
    wear_off: float = 0  # the share of a response that each earlier offer takes away
    irregular: bool = False  # users miss visits, some of them most
    changing: bool = False  # features move between visits
    adaptive: bool = False  # offers mostly go to those who have done best with them
    doses: bool = False  # `arm` is an amount from 0 to 2, and the offers to score are 1 and 2

    @property
    def arms(self) -> list[str]:
        return ["control", *(f"offer {number + 1}" for number in range(2 if self.doses else self.offers))]

    @property
    def roles(self) -> dict[str, Any]:
        """The keywords for `DiscoModel.fit`."""
        names = {"treatment": "arm", "outcome": "outcome", "user_id": "user", "time": "time"}
        if self.doses:
            return names | {"features": FEATURES, "control": 0, "offers": {"offer 1": 1, "offer 2": 2}}
        return names | {"features": FEATURES, "control": "control", "propensity": "propensity"}

    def simulate(self, users: int, seed: int = 0) -> Panel:
        random = np.random.default_rng(seed)
        lasting, everyone = random.normal(size=(users, len(FEATURES))), np.arange(users)
        traits = self._drift(random.normal(size=(users, 2 + self.offers)), random)
        keen = random.beta(1.5, 1, users) if self.irregular else np.ones(users)
        tries, totals = np.zeros((2, users, self.offers + 1))
        frames = []
        for visit in range(self.visits + 1):
            x = 0.7 * (lasting + random.normal(size=lasting.shape)) if self.changing else lasting
            day = DAYS_APART * (visit + self.irregular * random.random(users) * (visit < self.visits))
            frame = pd.DataFrame(x, columns=FEATURES).assign(user=everyone, time=day)
            if visit == self.visits:
                break
            chances = np.full(tries.shape, 1 / (self.offers + 1))
            if self.adaptive:
                best = (totals / (tries + 1) + 0.3 * random.random(tries.shape)).argmax(axis=1)
                chances = 0.3 * chances + 0.7 * np.eye(self.offers + 1)[best]
            arm = (random.random((users, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
            dose = (arm > 0) * (random.uniform(0.2, 2, users) if self.doses else 1)
            level, size = self._linked(x, traits[visit].T, arm, dose, tries[:, 1:].sum(axis=1))
            y, came = self._draw(level, size, random), random.random(users) < keen
            given = dose if self.doses else np.array(self.arms)[arm]
            frames.append(frame.assign(arm=given, propensity=chances[everyone, arm], outcome=y)[came])
            tries[everyone, arm] += came
            totals[everyone, arm] += came * y
        return Panel(pd.concat(frames, ignore_index=True), frame)

    def exact_uplift(self, panel: Panel) -> pd.DataFrame:
        """Given each user's history, by importance sampling of the traits. Seconds for 2,000 users."""
        random, users = np.random.default_rng(0), len(panel.users)
        points = stats.qmc.Sobol(2 + self.offers, seed=random).random(PARTICLES)
        traits = self._drift(stats.norm.ppf(points), random).transpose(0, 2, 1)[..., None]
        log_likelihood, offered = np.zeros((PARTICLES, users)), np.zeros(users)
        for visit, rows in panel.log.groupby(panel.log["time"] // DAYS_APART):
            user, given = rows["user"].to_numpy(), rows["arm"].to_numpy()
            arm = (given > 0) * 1 if self.doses else pd.Index(self.arms).get_indexer(pd.Index(given))
            dose, x = given if self.doses else arm > 0, rows[FEATURES].to_numpy()
            linked = self._linked(x, traits[int(visit)], arm, dose, offered[user])
            log_likelihood[:, user] += self._log_likelihood(*linked, rows["outcome"].to_numpy())
            offered[user] += arm > 0
        x, posterior = panel.users[FEATURES].to_numpy(), softmax(log_likelihood, axis=0)
        means = {}
        for place, label in enumerate(self.arms):
            arm = np.full(users, min(place, self.offers))
            dose = np.full(users, place) if self.doses else arm > 0
            means[label] = (posterior * self._mean(*self._linked(x, traits[-1], arm, dose, offered))).sum(
                axis=0
            )
        uplift = pd.DataFrame(means)
        return uplift.sub(uplift.pop("control"), axis=0)

    def _drift(self, start: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """(visits + 1, users, traits)."""
        kept, path = 0.5 ** (1 / self.half_life), [start]
        for _ in range(self.visits):
            path.append(kept * path[-1] + np.sqrt(1 - kept**2) * random.normal(size=start.shape))
        return np.stack(path)

    def _linked(
        self, x: np.ndarray, traits: np.ndarray, arm: np.ndarray, dose: np.ndarray, offered: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The outcome's level on the link's scale, and the log of an order's median size."""
        habit, keenness, *tastes = self.traits * traits
        if self.two_kinds:
            keenness = np.where(traits[1] > stats.norm.ppf(0.75), 2.0, -0.6)
        taste = sum(each * (arm == offer) for offer, each in enumerate(tastes, start=1)) * (self.offers > 1)
        shown = 0.6 + 0.35 * x[np.arange(len(x)), 1 + arm % 3]
        response = (
            dose * (shown + 0.8 * keenness + 0.6 * taste - 0.2 * habit) * (1 - self.wear_off) ** offered
        )
        level = -0.8 + 0.5 * x[:, 0] - 0.3 * (x[:, 1] > 0) + 0.8 * habit + response
        return level, 3 + 0.2 * x[:, 4] + 0.25 * habit

    def _mean(self, level: np.ndarray, size: np.ndarray) -> np.ndarray:
        if self.outcome in ("count", "continuous"):
            return np.asarray(np.exp(level / 2)) if self.outcome == "count" else level
        chance: np.ndarray = expit(level)
        order: np.ndarray = np.exp(size + ORDER_SPREAD**2 / 2)
        return chance * order if self.outcome == "revenue" else chance

    def _draw(self, level: np.ndarray, size: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if self.outcome in ("count", "continuous"):
            mean = self._mean(level, size)
            return random.poisson(mean) if self.outcome == "count" else random.normal(mean, 1.5)
        order = random.lognormal(size, ORDER_SPREAD) if self.outcome == "revenue" else 1
        return np.asarray((random.random(len(level)) < expit(level)) * order)

    def _log_likelihood(self, level: np.ndarray, size: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Up to a constant."""
        if self.outcome in ("count", "continuous"):
            mean = self._mean(level, size)
            return np.asarray(y * level / 2 - mean if self.outcome == "count" else -((y - mean) ** 2) / 4.5)
        chance: np.ndarray = (y > 0) * level - np.logaddexp(0, level)
        if self.outcome == "binary":
            return chance
        log_order = np.log(y + (y == 0))
        misfit = (y > 0) * ((log_order - size) / ORDER_SPREAD) ** 2 / 2
        both: np.ndarray = chance - misfit
        return both


def gain_of_top(scores: pd.DataFrame, truth: pd.DataFrame) -> float:
    """The mean true uplift of the 30% whom the scores rank highest, averaged over the offers."""
    top = scores[truth.columns].rank(method="first", pct=True) > 0.7
    return float(truth[top].mean().mean())
