"""The true gain of 60 nights of lists, beside an oracle, a frozen model and an X-learner.

    python -m benchmarks.loop results.jsonl chart.png FIRST_SEED COUNT [--users N] [--train-every DAYS]

Each seed's results are added to the file. The table and the chart cover all that it holds.
"""

import argparse
from pathlib import Path

import pandas as pd
from econml.metalearners import XLearner
from lightgbm import LGBMRegressor
from sklearn.linear_model import LogisticRegression

from benchmarks.loop.chart import draw
from benchmarks.loop.product import next_champion, without_small_arms
from benchmarks.loop.team import Team
from benchmarks.loop.world import ARMS, FEATURES, NIGHTS, WINDOW, World, date_of
from benchmarks.reporting import markdown
from disco.data.profile import Treatment
from disco.evaluation.holds import review_ledger

POLICIES = ("Oracle", "Oracle that explores", "DiscoModel", "X-learner", "Frozen", "Frozen, no exploration")


def run(world: World, train_every: int) -> pd.DataFrame:
    """Each policy sends its own lists through the product's allocator, so all obey the same limits."""
    teams, champion = {name: Team(world) for name in POLICIES}, None
    ours, every_arm = teams["DiscoModel"], Treatment(columns=("arm",), arms=ARMS)
    for night in range(1, NIGHTS + 1):
        for team in teams.values():
            team.close_window(night)
        config, greedy, ledger = world.config(night), world.config(night, explore=0), [*ours.ledger.values()]
        log = ours.log()
        # No new outcome arrives before the first list's window closes.
        if night == 1 or (night > WINDOW and (night - 1) % train_every == 0):
            champion = next_champion(night, config, log, ledger, champion, len(world.users))
            rival = x_learner(world, without_small_arms(log))
        champion.safety = review_ledger(champion.safety, date_of(night), ledger)
        scores = champion.outcomes(world.users, log, night), champion.model.profile.treatment
        if night == 1:
            frozen = scores
        teams["Oracle"].publish(night, greedy, world.expected(night), every_arm)
        teams["Oracle that explores"].publish(night, config, world.expected(night), every_arm)
        ours.publish(night, config, *scores, on_hold=bool(champion.safety.hold))
        teams["X-learner"].publish(night, config, *rival)
        teams["Frozen"].publish(night, config, *frozen)
        teams["Frozen, no exploration"].publish(night, greedy, *frozen)
    return pd.concat(team.results().assign(policy=name, seed=world.seed) for name, team in teams.items())


def x_learner(world: World, log: pd.DataFrame) -> tuple[pd.DataFrame, Treatment]:
    """It learns from all of DiscoModel's log, with no holdout, and estimates the propensities."""
    features = pd.get_dummies(world.users[list(FEATURES)], dtype=float)
    features = ((features - features.mean()) / features.std()).to_numpy()
    offers = sorted(set(log["arm"]) - {"none"})
    # Tuning the trees on every night would take most of the benchmark's time.
    trees = LGBMRegressor(num_leaves=4, n_estimators=100, n_jobs=1, verbose=-1)
    learner = XLearner(models=trees, propensity_model=LogisticRegression(C=0.1))
    learner.fit(
        log["retained"], pd.Index(["none", *offers]).get_indexer(log["arm"]), X=features[log["user_id"]]
    )
    uplift = pd.DataFrame(learner.const_marginal_effect(features), columns=offers)
    return uplift.assign(none=0.0), Treatment(columns=("arm",), arms=("none", *uplift))


def report(results: pd.DataFrame) -> None:
    gains = results.pivot_table("true_gain", "policy", "seed", "sum").loc[list(POLICIES)]
    shares = (100 * gains / gains.loc["Oracle"]).assign(mean=lambda table: table.mean(axis=1))
    print(markdown(shares.round(1)))
    measured = results.dropna(subset="low_gain")
    covered = measured["true_gain"].between(measured["low_gain"], measured["high_gain"])
    print(markdown(covered.groupby(measured["policy"]).agg(lists="size", covered="mean")))
    print(f"The ledger's intervals cover the truth for {covered.mean():.1%} of {len(covered)} lists.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--users", type=int, default=120_000)
    parser.add_argument("--train-every", type=int, default=1, help="the champion scores on the other nights")
    arguments = parser.parse_args()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        results = run(World(seed, arguments.users), arguments.train_every)
        results.to_json(arguments.results, orient="records", lines=True, mode="a")
    results = pd.read_json(arguments.results, lines=True)
    report(results)
    draw(results).savefig(arguments.chart)


if __name__ == "__main__":
    main()
