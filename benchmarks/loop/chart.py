"""Each policy's gain night by night, and one seed's ledger beside the truth."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.loop.world import LAUNCH, SHIFT, WINDOW, WITHDRAWAL

LINES = {
    "Oracle that explores": ("#17212b", ":"),
    "DiscoModel": ("#0b6e75", "-"),
    "X-learner": ("#c2570c", "-"),
    "Frozen": ("#8a93a0", "-"),
    "Frozen, no exploration": ("#8a93a0", "--"),
}
EVENTS = {LAUNCH: "launch", WITHDRAWAL: "withdrawal", SHIFT: "responses shift"}


def draw(results: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8, 7), dpi=110, layout="constrained")
    above, below = figure.subplots(2, sharex=True)

    weekly = results.pivot_table("true_gain", "night", "policy").rolling(WINDOW, min_periods=1).sum()
    for policy, (colour, style) in LINES.items():
        above.plot(weekly[policy] / weekly["Oracle"], style, color=colour, label=policy)
    above.set(title="True gain over the last 7 nights, as a share of the oracle's", ylim=(None, 1))
    above.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    above.legend(frameon=False, loc="lower left")

    seed = results["seed"].min()
    ours = results.query(f"policy == 'DiscoModel' and seed == {seed}").set_index("night")
    below.vlines(ours.index, ours["low_gain"], ours["high_gain"], color="#0b6e75", alpha=0.3, linewidth=3)
    below.plot(ours["gain"], "o", color="#0b6e75", markersize=3.5, label="Measured, with its 95% interval")
    below.plot(ours["expected_gain"], color="#c2570c", label="Promised")
    below.plot(ours["true_gain"], color="#17212b", label="True")
    below.set(title=f"DiscoModel's ledger, seed {seed}", xlabel="Night", ylabel="Users retained by the list")
    below.margins(y=0.15)
    below.legend(frameon=False, loc="lower left", ncols=3)

    for night, event in EVENTS.items():
        above.text(night + 0.4, 0.95, event, transform=above.get_xaxis_transform(), fontsize=9)
        for axes in (above, below):
            axes.axvline(night, color="#c3c9d2", linewidth=1, zorder=0)
            axes.spines[["top", "right"]].set_visible(False)
    return figure
