"""The charts. Users' labels stay out of them and go in the page around them, as text."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from disco.evaluation.ledger import Entry
from disco.evaluation.records import Assessment, Curve, Evaluation, Offer, Policy
from disco.metrics import Estimate

MODEL, RIVAL, MARK, INK, GRID = "#0b6e75", "#8a93a0", "#c2570c", "#4a5565", "#e8ebef"
DATE_TICKS = 7
CHARTED_OFFERS = 10
FONTS = ["DejaVu Sans", "Helvetica Neue", "Arial", "sans-serif"]


def uplift_figures(evaluation: Evaluation) -> dict[str, Figure]:
    """The challenger's Qini curve for each offer, by the offer's suffix."""
    return {offer.suffix: qini(offer, 1) for offer in evaluation.challenger.offers}


def charted_offers(found: Assessment) -> list[Offer]:
    """Those with the largest measured effects, in their usual order."""
    shown = [offer for offer in found.offers if offer.effect.measured.known]
    largest = sorted(shown, key=lambda offer: -offer.effect.measured.value)[:CHARTED_OFFERS]
    return [offer for offer in shown if offer.label in {each.label for each in largest}]


def qini(offer: Offer, scale: float) -> Figure:
    figure, axes = _canvas("Share of users targeted", "Gain per user", scale)
    axes.plot([0, 1], [0, offer.effect.measured.value], color=RIVAL, linestyle="--", linewidth=1.3)
    _band(axes, offer.qini, MODEL)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def uplift(offer: Offer, scale: float) -> Figure:
    figure, axes = _canvas("Share of users targeted", "Effect among them", scale)
    axes.plot([0, 1], [offer.effect.measured.value] * 2, color=RIVAL, linestyle="--", linewidth=1.3)
    _band(axes, offer.qini.per_x(), MODEL)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def calibration(offer: Offer, scale: float) -> Figure:
    figure, axes = _canvas("Decile of predicted uplift, highest first", "Uplift", scale)
    shares = np.array([cell.share for cell in offer.deciles])
    middles = 10 * (shares.cumsum() - shares / 2) + 0.5
    value, low, high = _columns([cell.measured for cell in offer.deciles])
    axes.vlines(middles, low, high, color=MODEL, alpha=0.35, linewidth=3)
    axes.plot(middles, value, "o", color=MODEL, markersize=4.5)
    axes.plot(middles, [cell.predicted for cell in offer.deciles], "_-", color=MARK, linewidth=1.3)
    axes.set(xticks=range(1, 11), xlim=(0.4, 10.6))
    return figure


OF_AN_OFFER = {"Qini curve": qini, "Uplift curve": uplift, "Calibration": calibration}


def gain_against_spend(policy: Policy, scale: float, tonight: float | None, priced: bool = False) -> Figure:
    """`tonight` is the spend per user, or None with no budget. Offers may be `priced` without one."""
    priced = priced or tonight is not None
    spend = "Expected spend per user" if priced else "Share of users who get an offer"
    figure, axes = _canvas(spend, "Measured gain per user", scale, size=(7, 4.3))
    _band(axes, policy.random, RIVAL, linestyle="--")
    _band(axes, policy.targeted, MODEL)
    best = policy.best_offer_gain
    axes.vlines(policy.best_offer_spend, best.low, best.high, color=MARK, linewidth=1.3)
    axes.plot(policy.best_offer_spend, best.value, "D", color=MARK, markersize=6)
    axes.plot(0, 0, "o", color=INK, markersize=5)
    if not priced:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    if tonight is not None:
        axes.axvline(tonight, color=INK, linestyle=":", linewidth=1.2)
        label = "\N{NO-BREAK SPACE}tonight"
        axes.text(tonight, 0.95, label, transform=axes.get_xaxis_transform(), color=INK, fontsize=9)
    return figure


def ledger(entries: Sequence[Entry]) -> Figure:
    figure, axes = _canvas("List", "Total gain", 1, size=(7, 3.6))
    days = [entry.as_of.toordinal() for entry in entries]
    value, low, high = _columns([entry.estimate for entry in entries])
    axes.vlines(days, low, high, color=MODEL, alpha=0.35, linewidth=3)
    axes.plot(days, value, "o", color=MODEL, markersize=4.5)
    axes.plot(days, [entry.expected_gain_as_logged for entry in entries], color=MARK, linewidth=1.3)
    shown = entries[:: -(-len(entries) // DATE_TICKS)]
    axes.set_xticks([entry.as_of.toordinal() for entry in shown], [f"{entry.as_of:%d %b}" for entry in shown])
    return figure


def data_uri(figure: Figure) -> str:
    svg = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "disco", "font.sans-serif": FONTS}):
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _canvas(x: str, y: str, scale: float, size: tuple[float, float] = (3.7, 2.7)) -> tuple[Figure, Axes]:
    """A `scale` of 100 shows rates in percentage points."""
    figure = Figure(figsize=size, dpi=160)
    width, height = size
    axes = figure.add_axes((0.68 / width, 0.5 / height, 1 - 0.8 / width, 1 - 0.58 / height))
    axes.set_xlabel(x, color=INK, fontsize=9)
    axes.set_ylabel(f"{y} (points)" if scale == 100 else y, color=INK, fontsize=9)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * scale:,g}"))
    axes.tick_params(colors=INK, labelsize=8.5, length=0)
    axes.spines[:].set_visible(False)
    axes.grid(axis="y", color=GRID)
    axes.set_axisbelow(True)
    axes.axhline(0, color=RIVAL, linewidth=0.8)
    return figure, axes


def _band(axes: Axes, curve: Curve, colour: str, linestyle: str = "-") -> None:
    value, low, high = _columns(curve.y)
    axes.fill_between(curve.x, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.plot(curve.x, value, color=colour, linestyle=linestyle, linewidth=1.9)


def _columns(estimates: Sequence[Estimate]) -> np.ndarray:
    return np.array([(estimate.value, estimate.low, estimate.high) for estimate in estimates]).T
