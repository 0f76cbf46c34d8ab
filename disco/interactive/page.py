"""An assessment as HTML for a notebook, with the report's charts."""

from collections.abc import Iterator, Mapping
from html import escape

import pandas as pd
from matplotlib.figure import Figure

from disco.evaluation import figures
from disco.evaluation.records import Assessment


def render(found: Assessment, tables: Mapping[str, pd.DataFrame], *, binary: bool, priced: bool) -> str:
    parts = [f"<p>Measured on {found.rows:,} rows, with 95% intervals.</p>"]
    parts += ["<p>Lower is better, so AUUC and the charts show how far the outcome falls.</p>"] * (
        found.sign < 0
    )
    parts += [f"<p><b>{escape(fault)}</b></p>" for fault in found.faults]
    for title, table in tables.items():
        parts += [_heading(title), table.to_html(float_format=three_digits, border=0)]
    return "\n".join([*parts, *_charts(found, 100 if binary else 1, priced)])


def three_digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def _charts(found: Assessment, scale: float, priced: bool) -> Iterator[str]:
    for offer in figures.charted_offers(found):
        yield _heading(offer.label)
        yield _key("Measured", "At random", "Predicted")
        drawn = (_image(draw(offer, scale), title) for title, draw in figures.OF_AN_OFFER.items())
        yield f'<div style="display: flex; flex-wrap: wrap; gap: 8px">{"".join(drawn)}</div>'
    if policy := found.policy:
        yield _heading("Gain against spend")
        yield _key("Targeted", "At random, for the same spend", f"Everyone gets “{policy.best_offer}”")
        yield _image(figures.gain_against_spend(policy, scale, None, priced), "")


def _heading(text: str) -> str:
    return f"<h4>{escape(text)}</h4>"


def _key(*names: str) -> str:
    coloured = zip(names, (figures.MODEL, figures.RIVAL, figures.MARK), strict=True)
    marks = (f'<span style="color: {colour}">■</span> {escape(name)}' for name, colour in coloured)
    return f"<p>{' &emsp; '.join(marks)}</p>"


def _image(figure: Figure, title: str) -> str:
    image = f'<img src="{figures.data_uri(figure)}" alt="{title}" width="{80 * figure.get_figwidth():.0f}">'
    return f"<div><div>{title}</div>{image}</div>"
