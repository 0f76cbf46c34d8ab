"""`disco history`: each list's promise beside what it was measured to do."""

from collections.abc import Iterator
from pathlib import Path

from disco.config import Config
from disco.evaluation.ledger import Entry, Pooled
from disco_pipelines.cli.summary import aligned
from disco_pipelines.night import publishing
from disco_pipelines.night.earlier_lists import closes_on
from disco_pipelines.night.ownership import check_owner
from disco_pipelines.report.ledger_wording import findings, measured_gain
from disco_pipelines.report.wording import number

HEADINGS = ("list", "promised gain", "measured gain (95% interval)", "promised spend", "spend")


def describe_history(config: Config) -> str:
    check_owner(config)
    latest = publishing.latest(Path(config.output))
    rows = sorted(_rows(config, latest)) if latest else []
    if not (latest and rows):
        return f"No list has been published in {config.output}."
    pooled = findings(Pooled.of(latest.ledger)) or ["No list has been measured yet."]
    if not (config.exposures.user_id and config.exposures.time):
        pooled = ["To find a list in the log, give `user_id` and `time` under [exposures]."]
    return "\n".join([*aligned([HEADINGS, *rows]), "", *pooled])


def _rows(config: Config, latest: publishing.Manifest) -> Iterator[tuple[str, ...]]:
    yield from map(_measured, latest.ledger)
    shown = {entry.as_of for entry in latest.ledger}
    for night in publishing.published_before(Path(config.output)):
        if night.budget and night.as_of not in shown:
            shown.add(night.as_of)
            closes = closes_on(config, night.as_of)
            # A list that was sent after midnight closes later that day.
            state = (
                f"window open until {closes}" if closes >= latest.as_of else "no outcomes found in the log"
            )
            yield (
                str(night.as_of),
                number(night.budget["gain"], "+"),
                state,
                number(night.budget["spend"]),
                "",
            )


def _measured(entry: Entry) -> tuple[str, ...]:
    promised = number(entry.expected_gain, "+")
    return str(entry.as_of), promised, measured_gain(entry), number(entry.expected_spend), number(entry.spend)
