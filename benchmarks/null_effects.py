"""How often a constant effect is called varying, and an experiment targeted.

python -m benchmarks.null_effects [FITS]
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.drawn.world import World, draw_recipe
from benchmarks.reporting import markdown
from disco import DiscoModel

FIRST_SEED = 5_000


def findings(seed: int) -> dict[str, object]:
    """On a drawn world with 2,000 rows, 30 numbers and two even arms."""
    recipe = replace(draw_recipe(seed), rows=2_000, numbers=30, arms=2, effect="constant", assignment="even")
    if recipe.outcome == "rare":  # it would have some twenty events
        recipe = replace(recipe, outcome="binary")
    training = World(recipe, seed).training()
    model = DiscoModel(seed).fit(training.frame, **training.roles)
    return {
        "Outcome": recipe.outcome,
        "Fits": 1,
        "Called varying": model.findings.effect_varies,
        "Called targeted": model.findings.targeted,
        "Scores differ": np.ptp(model.uplift(training.frame).to_numpy()) > 0,
    }


if __name__ == "__main__":
    fits = pd.DataFrame(
        map(findings, range(FIRST_SEED, FIRST_SEED + int(sys.argv[1] if sys.argv[1:] else 200)))
    )
    counts = fits.groupby("Outcome").sum()
    print(markdown(pd.concat([counts, counts.sum().to_frame("All").T]).rename_axis("Outcome")))
