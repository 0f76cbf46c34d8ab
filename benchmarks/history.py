"""What users' histories are worth: in simulated panels beside the exact posterior, and on a real trial.

python -m benchmarks.history
"""

import time
import warnings

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from benchmarks import public_data
from benchmarks.layer_3 import FOLDS, at_arm
from benchmarks.peers import Peer
from benchmarks.reporting import markdown, rmse
from disco import DiscoModel
from disco.simulate.panels import FEATURES, PanelWorld, gain_of_top

SEEDS = (101, 102, 103)
USERS, TEST_USERS = 8_000, 2_000
WORLDS = {
    "Binary": PanelWorld(),
    "Revenue": PanelWorld("revenue"),
    "Counts": PanelWorld("count"),
    "Continuous": PanelWorld("continuous"),
    "Three offers": PanelWorld(offers=3),
    "Doses": PanelWorld(doses=True),
    "Irregular visits": PanelWorld(irregular=True),
    "Changing features": PanelWorld(changing=True),
    "Offers wear off": PanelWorld(wear_off=0.15),
    "Traits drift": PanelWorld(half_life=5),
    "Two kinds of user": PanelWorld(two_kinds=True),
    "The policy read the history": PanelWorld(adaptive=True),
    "No traits": PanelWorld(traits=0),
}


def running_figures(log: pd.DataFrame, users: pd.DataFrame, arms: list[str]) -> pd.DataFrame:
    """The log and then the users, with each arm's count and mean outcome before each row."""
    rows = pd.concat([log, users], ignore_index=True)
    for arm in arms:
        tried = (rows["arm"] == arm).astype(float)
        sums = pd.DataFrame({"count": tried, "total": (tried * rows["outcome"]).fillna(0)})
        before = sums.groupby(rows["user"]).cumsum() - sums
        rows[f"{arm} count"], rows[f"{arm} mean"] = before["count"], before["total"] / before["count"]
    return rows


def panel(world: PanelWorld, seed: int) -> dict[str, float]:
    training, test = world.simulate(USERS, seed), world.simulate(TEST_USERS, seed + 1000)
    exact = world.exact_uplift(test)
    started = time.perf_counter()
    model = DiscoModel(seed).fit(training.log, **world.roles)
    seconds = {"Fit, s": time.perf_counter() - started}
    with warnings.catch_warnings(action="ignore"):  # where there are no traits, it says so
        plain, personal = model.uplift(test.users), model.uplift(test.users, history=test.log)
    figures = {
        "Features": gain_of_top(plain, exact),
        "Personal": gain_of_top(personal, exact),
        "Exact": gain_of_top(exact, exact),
        "Distance": rmse(personal, exact),
    }
    if world.doses:  # the X-learner takes named arms only
        return figures | seconds
    rows, asked = (running_figures(*each, world.arms) for each in (training, test))
    features = [*FEATURES, *rows.columns[-2 * len(world.arms) :]]
    started = time.perf_counter()
    peer = Peer("X-learner").fit(rows[: len(training.log)], **world.roles | {"features": features})
    seconds["X-learner's fit, s"] = time.perf_counter() - started
    answers = peer.uplift(asked[len(test.log) :].reset_index(drop=True))
    return figures | {"X-learner's distance": rmse(answers, exact)} | seconds


def panels() -> pd.DataFrame:
    runs = pd.DataFrame(
        {(name, seed): panel(world, seed) for name, world in WORLDS.items() for seed in SEEDS}
    ).T
    won, possible = runs["Personal"] - runs["Features"], runs["Exact"] - runs["Features"]
    table = runs.groupby(level=0, sort=False).mean()
    table["Share won"] = won.groupby(level=0).sum() / possible.groupby(level=0).sum()
    table["Worst seed"] = (won / possible).groupby(level=0).min()
    table["Distance ratio"] = table["Distance"] / table["X-learner's distance"]
    return table.rename_axis("World")


def notifications(seed: int) -> pd.Series:
    """Each day's outcome from all earlier ones, for users that neither model saw."""
    frame = pd.read_csv(public_data.folder() / "notifications.csv").sort_values(["user", "day"])
    earlier = frame.groupby("user")["opened"].shift().groupby(frame["user"])
    averages = pd.DataFrame({days: earlier.ewm(halflife=days).mean().droplevel(0) for days in (1, 5, 1e6)})
    inputs = pd.concat([pd.get_dummies(frame["arm"]), averages.rename(columns=str)], axis=1)
    fold = np.random.default_rng(seed).integers(FOLDS, size=frame["user"].max() + 1)[frame["user"]]
    has_past, errors = averages[1].notna(), []
    for held_out in range(FOLDS):
        training, test = fold != held_out, (fold == held_out) & has_past
        features = ["age_band", "gender", "employment"]
        model = DiscoModel(seed).fit(frame[training], features, "arm", "none", "opened", "user", "day")
        rival = LogisticRegression().fit(inputs[training & has_past], frame["opened"][training & has_past])
        forecasts = {
            "DiscoModel, from the history": at_arm(
                model.intervene(frame[test], history=frame), frame["arm"][test]
            ),
            "Logistic regression on running averages": rival.predict_proba(inputs[test])[:, 1],
            "DiscoModel, from the features": at_arm(model.intervene(frame[test]), frame["arm"][test]),
        }
        errors.append(pd.DataFrame(forecasts, frame.index[test]).sub(frame["opened"][test], axis=0) ** 2)
    return pd.concat(errors).mean()


if __name__ == "__main__":
    brier = pd.DataFrame({f"Seed {seed}": notifications(seed) for seed in SEEDS})
    print(markdown(brier.rename_axis("Brier score")), flush=True)
    print(markdown(panels()))
