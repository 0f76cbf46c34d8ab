"""The settings that give an outcome its meaning. Under other settings, it is another outcome."""

from collections.abc import Mapping
from typing import Any

from disco.config import Exposures

HOW_EVENTS_ARE_READ = {"path", "table", "time", "time_format", "decimal", "user_id"}


def outcome_settings(exposures: Exposures) -> dict[str, Any]:
    """As JSON values. Defaults are left out, so that a key which a later release adds changes nothing."""
    events = exposures.events and exposures.events.model_dump(
        mode="json", exclude=HOW_EVENTS_ARE_READ, exclude_defaults=True
    )
    return {"outcome_window_days": exposures.outcome_window_days, "events": events}


def outcome_settings_of_0_2(params: Mapping[str, str]) -> dict[str, Any]:
    """The same, from the params that release 0.2.0 logged."""
    window, measure = params.get("exposures.outcome_window_days"), params.get("exposures.events.measure")
    events = {"measure": None if measure == "any" else measure, "value": params.get("exposures.events.value")}
    return {
        "outcome_window_days": float(window) if window else None,
        "events": {key: value for key, value in events.items() if value} if measure else None,
    }
