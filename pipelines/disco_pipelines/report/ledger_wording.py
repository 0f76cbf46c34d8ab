"""The ledger in plain words, for the report and the terminal."""

from disco.evaluation.changes import changed_on
from disco.evaluation.ledger import Entry, Pooled
from disco_pipelines.report.wording import number, total


def measured_gain(entry: Entry) -> str:
    gain = total(entry.estimate) if entry.estimate.known else "too few rows to tell"
    part = f", from {entry.logged:,} of {entry.offers:,} offers" if entry.logged < entry.offers else ""
    return gain + part


def findings(pooled: Pooled) -> list[str]:
    """The pooled result, and the trend."""
    if not pooled.entries:
        return []
    sentences = [
        f"The {pooled.dates} gained {total(pooled.gain)} against a promise of "
        f"{number(pooled.expected_gain, '+')}, and cost {number(pooled.spend)}."
    ]
    if (trend := pooled.trend).known:
        direction = "rising" if trend.low > 0 else "falling" if trend.high < 0 else "no measurable change"
        before, now = (number(part.gain.value / part.spend, "+") for part in pooled.split())
        sentences.append(
            f"Trend: {direction}. A unit of spend gained {now} on the {pooled.recent.dates} and {before} "
            f"before, a change of {total(trend)}."
        )
    if changed := changed_on(pooled.entries):
        sentences.append(f"Outcomes left the model's forecast on {changed}, so earlier rows count for less.")
    return sentences
