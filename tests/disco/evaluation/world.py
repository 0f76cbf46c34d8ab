"""A small experiment whose truth is known, and models that are wrong in chosen ways."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import reduce
from operator import add
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa

from disco.allocation.assignments import Assigner
from disco.allocation.plan import solve
from disco.allocation.tally import Tally
from disco.config import Config
from disco.data import columns
from disco.data.profile import Profile, Treatment, describe_features, describe_outcome
from disco.evaluation.evaluator import Evaluator, merge

ARMS = ("none", "small", "large")
FEATURES = ("need", "habit", "noise", "city")
TONIGHT = date(2026, 3, 1)


def truth(users) -> np.ndarray:
    """Each arm's true rate: `habit` sets the baseline, and `need` the response."""
    need, habit = (np.asarray(users[name], dtype=np.float64) for name in ("need", "habit"))
    return (0.15 + 0.35 * habit)[:, None] + np.stack([0 * need, 0.16 * need, 0.36 * need**2 - 0.02], axis=1)


def people(rng, count) -> pd.DataFrame:
    frame = pd.DataFrame({name: rng.random(count, np.float32) for name in FEATURES[:3]})
    frame["city"] = pd.Categorical.from_codes(rng.integers(2, size=count), ["Lyon", "Oslo"])
    frame[columns.USER_HASH] = rng.integers(-(2**63), 2**63, count)
    return frame


def by_rules(users) -> np.ndarray:
    """Each arm's chance when offers go to regular users, and "large" never to the neediest 30%."""
    need, habit = (np.asarray(users[name], dtype=np.float64) for name in ("need", "habit"))
    odds = np.stack([1.1 - habit, 0.1 + 0.5 * habit, (0.1 + 0.5 * habit) * (need < 0.7)], axis=1)
    return odds / odds.sum(axis=1, keepdims=True)


def experiment(
    seed, users=4_000, repeats=1, unequal=False, outcome=None, rates=truth, rules=None
) -> pa.Table:
    """Held-out prepared exposures. A user keeps their arm and most of their luck from repeat to repeat."""
    rng = np.random.default_rng(seed)
    frame = people(rng, users)
    chances = rules(frame) if rules else np.full((users, 3), 1 / 3)
    if unequal:
        chances = np.where(frame[["habit"]].to_numpy() > 0.5, [0.15, 0.25, 0.6], [0.6, 0.25, 0.15])
    arm = (rng.random((users, 1)) > chances.cumsum(axis=1)[:, :2]).sum(axis=1)
    frame[columns.ARM] = np.array(ARMS)[arm]
    frame[columns.PROPENSITY] = chances[np.arange(users), arm] if unequal else np.nan
    mean, luck = np.repeat(rates(frame)[np.arange(users), arm], repeats), rng.random(users).repeat(repeats)
    luck = np.where(rng.random(len(luck)) < 0.7, luck, rng.random(len(luck)))
    frame = frame.loc[frame.index.repeat(repeats)]
    return prepared(frame.assign(**{columns.OUTCOME: outcome(rng, mean) if outcome else 1.0 * (luck < mean)}))


def prepared(frame: pd.DataFrame) -> pa.Table:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    return table.append_column(columns.HOLDOUT, pa.array(np.ones(len(table), bool)))


def profile_of(table: pa.Table, arms=ARMS) -> Profile:
    outcome = table[columns.OUTCOME].to_numpy()
    binary, zeros = bool(np.isin(outcome, (0, 1)).all()), float((outcome == 0).mean())
    return Profile(
        rows=len(table),
        features=describe_features(table.select(FEATURES).to_pandas(), FEATURES, ["city"]),
        treatment=Treatment(columns=("coupon",), arms=arms, shares=(1 / len(arms),) * len(arms)),
        outcome=describe_outcome("retained", outcome, tails=outcome, binary=binary, zeros=zeros),
    )


PROFILE = profile_of(experiment(0))


def assigned(assignment: str) -> Profile:
    treatment = PROFILE.treatment.model_copy(update={"assignment": assignment})
    return PROFILE.model_copy(update={"treatment": treatment})


@dataclass(frozen=True)
class Formula:
    """A model given by a formula."""

    outcomes: Callable[[pa.Table], np.ndarray] = truth
    profile: Profile = PROFILE
    used_features: tuple[str, ...] = FEATURES
    propensities: Callable[[pa.Table], np.ndarray] | None = None  # if it found the logs targeted
    personal_outcomes: Callable[[pa.Table], np.ndarray] | None = None  # if it reads histories

    @property
    def findings(self):
        return SimpleNamespace(targeted=self.propensities is not None)

    @property
    def reads_history(self):
        return self.personal_outcomes is not None

    def overlap(self, rows) -> np.ndarray:
        if self.propensities:
            return self.propensities(rows)[:, 1:] > 0
        return np.ones((len(rows), len(self.profile.treatment.arms) - 1), bool)


def distorted(change, rates=truth, profile=PROFILE) -> Formula:
    """The truth, with `change(uplifts, rows)` in place of its uplifts."""

    def outcomes(rows):
        true = rates(rows)
        uplifts = np.broadcast_to(change(true[:, 1:] - true[:, :1], rows), true[:, 1:].shape)
        return true[:, :1] + np.pad(uplifts, ((0, 0), (1, 0)))

    return Formula(outcomes, profile)


def blurred(amount, frequency, **world) -> Formula:
    """Models with equal `amount` have equal errors, which are independent for different frequencies."""
    return distorted(
        lambda uplifts, rows: uplifts + amount * np.sin(2 * np.pi * frequency * np.c_[rows["noise"]]), **world
    )


def fitted(exposures: pd.DataFrame, **settings):
    """A real model."""
    from disco import DiscoModel

    frame = exposures.rename(columns=lambda name: name.removeprefix(columns.PREFIX))
    logged = "propensity" if frame["propensity"].notna().all() else None
    roles = {"treatment": "arm", "control": "none", "outcome": "outcome", "propensity": logged}
    return DiscoModel(seed=0, **settings).fit(frame, features=FEATURES, **roles)


def no_forecast(model, rows):
    raise AssertionError("No row has a past to forecast from.")


def evaluated(table, challenger=None, champion=None, budget=None, batches=1, forecast=no_forecast, **options):
    evaluator = Evaluator(
        challenger or Formula(), champion, budget=budget, sample=table, forecast=forecast, **options
    )
    size = max(1, -(-len(table) // batches))
    parts = (evaluator.summarise(table.slice(start, size)) for start in range(0, len(table), size))
    return evaluator.conclude(reduce(merge, parts, {}))


def config_with(offers=None, **budget) -> Config:
    exposures = {"path": "exposures", "treatment": "coupon", "control": "none", "outcome": "retained"}
    if offers:
        exposures |= {"treatment": ("discount", "minimum"), "control": (0, 0)}
    return Config(
        name="coupons",
        output="out",
        features=FEATURES,
        exposures=exposures,
        offers=offers,
        budget=budget or None,
    )


def scores_of(outcomes, ids=None, arms=ARMS, **more) -> pa.Table:
    outcomes = np.asarray(outcomes)
    table = {"user_id": np.arange(len(outcomes)) if ids is None else ids}
    table |= {"model_version": np.ones(len(outcomes), int), "as_of": pa.repeat(TONIGHT, len(outcomes))}
    table |= {f"outcome_{arm}": column for arm, column in zip(arms, outcomes.T, strict=True)}
    table |= {f"uplift_{arm}": table[f"outcome_{arm}"] - outcomes[:, 0] for arm in arms[1:]}
    return pa.table(table | more)


def allocated(scores, config, treatment=PROFILE.treatment, as_of=TONIGHT, batches=1, **options):
    """The assignments as a frame, and their summary."""
    assigner = Assigner.of(treatment, config, as_of, scores.column_names)
    parts = [scores.take(rows) for rows in np.array_split(np.arange(len(scores)), batches)]

    def scan(summarise):
        return reduce(add, (summarise(assigner.candidates(part)) for part in parts))

    plan = solve(assigner.limits, assigner.exploration, scan, **options)
    assignments = pa.concat_tables(assigner.assign(plan, part) for part in parts)
    return assignments.to_pandas(), Tally.of(assigner, assignments).conclude(assigner, plan)
