"""`explain` on worlds with known drivers, beside SHAP on the X-learner. Times are processor seconds.

python -m benchmarks.explanations
"""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmarks.peers import Peer
from benchmarks.reporting import markdown
from disco import DiscoModel
from disco.simulate import worlds

ROWS, USERS = 40_000, 10_000
SLOW_USERS = 50  # EconML's own SHAP explains only these, and its time is scaled up
# The features that each offer's formula names. The baseline's bend the uplift too, so are not idle.
CASES = {
    worlds.retention: {"large": {"days_idle", "spend", "city", "rating"}, "delivery": {"distance", "device"}},
    worlds.revenue: {"large": {"days_idle", "spend", "city"}},
}
IDLE = "clicks|minutes|flag|language|referrer"


def tree_shap(peer: Peer, users: pd.DataFrame, offer: str) -> np.ndarray:
    """Exact for the X-learner of an even experiment, which is the mean of two LightGBM models."""
    place, matrix = peer.offers.index(offer), peer.matrix(users)
    halves = peer.estimator.cate_controls_models[place], peer.estimator.cate_treated_models[place]
    return sum(half.booster_.predict(matrix, pred_contrib=True)[:, :-1] for half in halves) / 2


def econml_shap(peer: Peer, users: pd.DataFrame, offer: str) -> np.ndarray:
    """It explains all offers at once."""
    [by_offer] = peer.estimator.shap_values(peer.matrix(users)).values()
    return [*by_offer.values()][peer.offers.index(offer)].values


def by_feature(peer: Peer, values: np.ndarray) -> pd.DataFrame:
    """Adds up the one-hot columns of each label."""
    names = [name for name in peer.features if name not in peer.levels]
    names += [name for name, kind in peer.levels.items() for _ in kind.categories]
    return pd.DataFrame(values.T).groupby(names).sum().T


def figures(explain: Callable[[], pd.DataFrame], drivers: set[str], explained: int = 1) -> dict[str, object]:
    started = time.process_time()
    parts = explain()
    seconds = (time.process_time() - started) * USERS / len(parts) / explained
    sizes = parts.abs().mean()
    idle = sizes.filter(regex=IDLE)
    return {
        "Drivers above every idle feature": f"{(sizes[list(drivers)] > idle.max()).sum()} of {len(drivers)}",
        "Idle features' share": f"{idle.sum() / sizes.sum():.1%}",
        f"Seconds for {USERS:,}": round(seconds, 2),
    }


def compare(
    model: DiscoModel, peer: Peer, users: pd.DataFrame, offer: str, drivers: set[str]
) -> pd.DataFrame:
    found = {
        "DiscoModel": figures(lambda: model.explain(users, offer), drivers),
        "X-learner, EconML's SHAP": figures(
            lambda: by_feature(peer, econml_shap(peer, users[:SLOW_USERS], offer)), drivers, len(peer.offers)
        ),
        "X-learner, TreeSHAP": figures(lambda: by_feature(peer, tree_shap(peer, users, offer)), drivers),
    }
    return pd.DataFrame(found).T


def main() -> None:
    tables = {}
    for world, offers in CASES.items():
        training, users = world(ROWS, seed=1_000), world(USERS, seed=1_001).frame
        model, peer = (
            each.fit(training.frame, **training.roles) for each in (DiscoModel(), Peer("X-learner"))
        )
        for offer, drivers in offers.items():
            tables[f"{world.__name__}, {offer}"] = compare(model, peer, users, offer, drivers)
    print(markdown(pd.concat(tables, names=["World, offer", "Method"])))


if __name__ == "__main__":
    main()
