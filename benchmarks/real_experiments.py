"""Out-of-fold AUUC on real experiments, paired with the best peer's, and the effect in a targeted log.

    python -m benchmarks.real_experiments FOLDER

Each method's scores are kept in the folder. Delete a file to fit that method again.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import public_data
from benchmarks.accuracy import METHODS, learner
from benchmarks.peers import PEERS
from benchmarks.public_data import Trial
from benchmarks.reporting import markdown
from disco import DiscoModel, metrics
from disco.metrics.estimate import Estimate

FOLDS = 2
GROUPS = 30  # of users, for the jackknife


def ranks(trial: Trial, method: str, kept: Path) -> pd.DataFrame:
    """Each row's rank within its fold, so that a difference between the folds' averages is no ranking."""
    if not kept.exists():
        fold, parts = trial.groups(FOLDS * GROUPS) % FOLDS, []
        for held_out in range(FOLDS):
            model = learner(method, seed=0).fit(trial.frame[fold != held_out], **trial.roles)
            uplift = model.uplift(trial.frame[fold == held_out]).rename(columns=str)
            parts.append((uplift.rank() - 0.5) / len(uplift))
        pd.concat(parts).sort_index().to_parquet(kept)
    return pd.read_parquet(kept)


def areas(trial: Trial, scores: pd.Series) -> np.ndarray:
    """One offer's AUUC on all rows, and then without each group in turn."""
    arm, outcome = trial.frame[trial.roles["treatment"]].astype(str), trial.frame[trial.roles["outcome"]]
    compared = arm.isin([str(trial.roles["control"]), scores.name])
    group, treated = trial.groups(FOLDS * GROUPS) // FOLDS, arm == scores.name
    samples = (compared & (group != left_out) for left_out in range(-1, GROUPS))
    return np.array([metrics.auuc(scores[rows], treated[rows], outcome[rows]).value for rows in samples])


def compare(name: str, trial: Trial, folder: Path) -> Iterator[dict[str, object]]:
    scores = {method: ranks(trial, method, folder / f"{name} {method}.parquet") for method in METHODS}
    for offer in scores["DiscoModel"]:
        found = {method: 1000 * areas(trial, each[offer]) for method, each in scores.items()}
        best = max(PEERS, key=lambda peer: found[peer][0])
        lead = Estimate.from_replicates(found["DiscoModel"] - found[best])
        yield {
            "Data": name,
            "Offer": offer,
            "DiscoModel": f"{found['DiscoModel'][0]:.1f}",
            "Best peer": f"{found[best][0]:.1f}, {best}",
            "Difference": f"{lead.value:+.1f} ({lead.low:+.1f} to {lead.high:+.1f})",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(exist_ok=True)
    rows = [row for name, trial in public_data.trials().items() for row in compare(name, trial, folder)]
    print(markdown(pd.DataFrame(rows).set_index("Data")))
    frame, roles = public_data.nsw_cps()
    uplift = DiscoModel().fit(frame, **roles).uplift(frame[frame["treat"] == 1])
    print(f"nsw_cps: the effect on the treated is {uplift.mean(axis=None):,.0f}.")


if __name__ == "__main__":
    main()
