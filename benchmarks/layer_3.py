"""Is Layer 3 true? Against the exact posterior, in look-alike worlds, and on a real trial.

python -m benchmarks.layer_3
"""

import numpy as np
import pandas as pd

from benchmarks import public_data
from benchmarks.accuracy import SEEDS
from benchmarks.reporting import TEST_SEED, markdown, rmse
from disco import DiscoModel
from disco.simulate import paper, worlds

USERS = 100_000
FOLDS = 4


def at_arm(answers: pd.DataFrame, arm: pd.Series) -> np.ndarray:
    return answers.to_numpy()[np.arange(len(arm)), answers.columns.get_indexer(arm)]


def carry(answers: pd.DataFrame, layer_2: pd.DataFrame, frame: pd.DataFrame) -> float:
    """The share of a surprise in y that is expected again under the same arm."""
    expected = at_arm(layer_2, frame["arm"])
    return float(np.polyfit(frame["outcome"] - expected, at_arm(answers, frame["arm"]) - expected, 1)[0])


def papers_world(seed: int) -> pd.DataFrame:
    test = paper.figure_3(20_000, seed=TEST_SEED + seed)
    surprise = test.frame["outcome"] - at_arm(test.expected, test.frame["arm"])
    answers = {
        "Exact posterior": (paper.figure_3_posterior(test.frame), test.expected),
        "Exact Layer 2, ignoring y": (test.expected, test.expected),
        "Exact Layer 2, y repeats": (test.expected.add(surprise, axis=0), test.expected),
    }
    for name, users, exposures, loss in [
        ("DiscoModel, 100,000 users twice", USERS, 2, "likelihood"),
        ("DiscoModel, 10,000 users twice", 10_000, 2, "likelihood"),
        ("DiscoModel, 100,000 users once", USERS, 1, "likelihood"),
        ("The paper's loss, 100,000 users once", USERS, 1, "paper"),
    ]:
        world = paper.figure_3(users, exposures=exposures, seed=seed)
        model = DiscoModel(seed, loss=loss).fit(world.frame, **world.roles)
        answers[name] = model.counterfactual(test.frame), model.intervene(test.frame)
    figures = pd.DataFrame(
        [
            (rmse(layer_3, test.unit_means), carry(layer_3, layer_2, test.frame))
            for layer_3, layer_2 in answers.values()
        ],
        index=pd.Index(answers, name="Answer"),
        columns=["Re-run error", "Carry"],
    )
    return figures.assign(**{"Error over exact": figures["Re-run error"] / figures["Re-run error"].iloc[0]})


def look_alikes(seed: int) -> pd.DataFrame:
    carries = {}
    for share in (0.2, 0.8):
        world, test = (worlds.trait_and_luck(10_000, share, seed=each) for each in (seed, TEST_SEED + seed))
        model = DiscoModel(seed).fit(world.frame, **world.roles)
        carries[share] = carry(model.counterfactual(test.frame), model.intervene(test.frame), test.frame)
    return pd.DataFrame({"Carry": carries}).rename_axis("Trait share")


def notifications(seed: int) -> pd.DataFrame:
    """Tomorrow's outcome from today's, for users that the model never saw."""
    frame = pd.read_csv(public_data.folder() / "notifications.csv").sort_values(["user", "day"])
    frame[["next_arm", "next_opened"]] = frame.groupby("user")[["arm", "opened"]].shift(-1)
    fold = np.random.default_rng(seed).integers(FOLDS, size=frame["user"].max() + 1)[frame["user"]]
    errors = []
    for held_out in range(FOLDS):
        model = DiscoModel(seed).fit(
            frame[fold != held_out],
            ["age_band", "gender", "employment"],
            "arm",
            "none",
            "opened",
            "user",
            "day",
        )
        test = frame[fold == held_out].dropna(subset="next_arm")
        forecasts = {
            "DiscoModel": at_arm(model.counterfactual(test), test["next_arm"]),
            "Ignore it": at_arm(model.intervene(test), test["next_arm"]),
            "It repeats": at_arm(model.counterfactual(test, "all_trait"), test["next_arm"]),
        }
        errors.append(pd.DataFrame(forecasts, test.index).sub(test["next_opened"], axis=0) ** 2)
    return pd.concat(errors).mean().to_frame("Brier score").rename_axis("Forecast")


if __name__ == "__main__":
    for benchmark in (papers_world, look_alikes, notifications):
        print(markdown(sum(benchmark(seed) for seed in SEEDS) / len(SEEDS)), flush=True)
