"""Whether the events join the exposures, and cover their outcome windows."""

from datetime import date, timedelta

from disco.data.gate_result import Check, verdict
from disco.data.preparation import EventSummary, Hole, Preparation, Reason

MAX_MISSPELT = 0.01
LISTED_HOLES = 3
LAST_DAY_NUMBER = 10_000


def check_event_ids(events: EventSummary) -> Check:
    fault = None
    if events.misspelt > MAX_MISSPELT * (events.joined + events.misspelt):
        pairs = ", ".join(f"{given!r} for {exposed!r}" for given, exposed in events.examples)
        fault = (
            f"{events.misspelt:,} events do not join, because their ids are spelled differently from those "
            f"of the exposures, such as {pairs}."
        )
    elif events.unjoined and not events.joined:
        fault = f"none of the {events.unjoined:,} events has the id of an exposed user."
    return verdict("event_ids", "Ids are spelled as in the exposures.", fault, "events")


def check_event_span(events: EventSummary, preparation: Preparation) -> Check:
    """It stops nothing, because the rows in question are already left out."""
    rows = sum(entry.rows for entry in preparation.left_out if entry.reason == Reason.UNCOVERED)
    fault = None
    if rows:
        holes = ", ".join(map(_in_words, events.holes[-LISTED_HOLES:]))
        fault = (
            f"events are missing or scarce {holes}, so {rows:,} exposures are left out. If no event is "
            "missing, add `complete = true` under [exposures.events]."
        )
    return verdict("event_span", "The events cover every outcome window.", fault, "events", stops=None)


def check_event_copies(events: EventSummary) -> Check:
    days = events.reloaded_days
    fault = f"a file seems to be loaded twice: every event of {_day(days[-1])} repeats." if days else None
    return verdict("event_copies", "No day's events were loaded twice.", fault, "events")


def _in_words(hole: Hole) -> str:
    last = _day(hole.end - 1)
    return f"up to {last}" if hole.start is None else f"from {_day(hole.start)} to {last}"


def _day(number: int) -> str:
    return f"day {number}" if number < LAST_DAY_NUMBER else str(date(1970, 1, 1) + timedelta(number))
