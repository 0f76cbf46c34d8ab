"""Redraws the paper's Figs. 4, 6 and 7.

python -m benchmarks.paper_figures docs/figures
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.layer_3 import at_arm
from benchmarks.peers import Peer
from benchmarks.reporting import TEST_SEED
from disco import DiscoModel, metrics
from disco.simulate import paper
from disco.simulate.experiment import Experiment


def figure_4(model: DiscoModel, test: Experiment) -> Figure:
    """Naive answers against each user's true mean, as the evidence grows."""
    frame, x = test.frame.head(5_000), test.features
    truth = at_arm(test.unit_means.head(len(frame)), frame["arm"])
    evidence = {"x": x, "x, t": [*x, "arm"], "x, y": [*x, "outcome"], "x, t, y": [*x, "arm", "outcome"]}
    figure = Figure(figsize=(12, 3.3), layout="constrained")
    for axes, (name, columns) in zip(figure.subplots(1, 4, sharey=True), evidence.items(), strict=True):
        answer = at_arm(model.counterfactual(frame[columns], "naive"), frame["arm"])
        axes.scatter(truth, answer, s=3, alpha=0.3)
        axes.axline((0, 0), slope=1, color="grey", linewidth=1)
        error = np.sqrt(np.mean((answer - truth) ** 2))
        axes.set(
            title=f"e = [{name}]: error {error:.2f}",
            xlabel="The user's true mean",
            xlim=(-1, 22),
            ylim=(-1, 22),
        )
    figure.supylabel("Answer under do(t)", fontsize="medium")
    return figure


def figure_6() -> Figure:
    """Example 1: one experiment, and three joint distributions that it cannot tell apart."""
    figure = Figure(figsize=(10, 10), layout="constrained")
    grid = figure.subplots(4, 3)
    frame = paper.example_1(6_000, "identical")[0].frame
    for axes, feature in zip(grid[0], ("x0", "x1", "x2"), strict=True):
        for arm, rows in frame.groupby("arm"):
            offset = (arm - 0.5) * 0.04 * np.ptp(frame[feature])
            axes.scatter(rows[feature] + offset, rows["outcome"], s=3, alpha=0.3, label=f"t = {arm}")
        axes.set(xlabel=feature, ylabel="Observed Y")
    grid[0, 0].legend(markerscale=4)
    for row, noises in zip(grid[1:], ("identical", "correlated", "independent"), strict=True):
        world, potential = paper.example_1(20_000, noises)
        for axes, x1 in zip(row, (0.1, 0.5, 0.9), strict=True):
            units = potential[(world.frame["x1"] == x1) & (world.frame["x0"] == 1)]
            axes.scatter(units["y0"], units["y1"], s=3, alpha=0.4, color="tab:green")
            title = f"{noises}, x1 = {x1}: r = {units['y0'].corr(units['y1']):.2f}"
            axes.set(title=title, xlabel="Y(0)", ylabel="Y(1)")
    return figure


def figure_7(model: DiscoModel, forest: Peer, test: Experiment) -> Figure:
    scores = {
        "True effect": test.unit_means.sub(test.unit_means[0], axis=0),
        "Best from x": test.uplift,
        "DiscoModel": model.uplift(test.frame),
        "Causal forest": forest.uplift(test.frame),
    }
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, offer in zip(figure.subplots(1, 2), (1, 2), strict=True):
        rows = test.frame[test.frame["arm"].isin([0, offer])]
        for name, score in scores.items():
            arguments = score.loc[rows.index, offer], rows["arm"] == offer, rows["outcome"]
            curve = metrics.uplift_curve(*arguments)
            label = f"{name}: {metrics.normalised_auuc(*arguments):.3f}"
            axes.plot(curve["share"], curve["gain"] / curve["gain"].iloc[-1], label=label, linewidth=1.2)
        axes.plot([0, 1], [0, 1], color="grey", linewidth=1, linestyle=":")
        axes.set(title=f"t = {offer}", xlabel="Share of users treated", ylabel="Share of the total gain")
        axes.legend(title="Normalised AUUC")
    return figure


def main(folder: Path) -> None:
    once, twice = (paper.figure_3(10_000, exposures=exposures) for exposures in (1, 2))
    test = paper.figure_3(200_000, seed=TEST_SEED)
    model, forest = (
        learner.fit(once.frame, **once.roles) for learner in (DiscoModel(), Peer("Causal forest"))
    )
    folder.mkdir(parents=True, exist_ok=True)
    figure_4(DiscoModel().fit(twice.frame, **twice.roles), test).savefig(folder / "figure-4.png", dpi=80)
    figure_6().savefig(folder / "figure-6.png", dpi=70)
    figure_7(model, forest, test).savefig(folder / "figure-7.png", dpi=90)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
