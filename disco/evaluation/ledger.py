"""What each list gained and cost once its window closed, beside what was promised.

With r a user's outcome less the model's baseline, and p the propensity of a randomised control,

    gain = sum(r over the offers) - offers * sum(w r over the controls) / sum(w),    w = (1 - p) / p.

The odds w weigh the controls up to the users who got an offer, so this is the effect on the treated. The
baseline was published with the list, and only removes noise. It need not be right.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from disco.data import columns, lists
from disco.evaluation.tally import MIN_EVENTS, MIN_ROWS
from disco.metrics.estimate import Estimate, Record

RECENT_DAYS = 7


class Entry(Record):
    """One list. `gain` and `spend` cover the offers that the log holds. None is too few rows to tell."""

    as_of: date
    expected_gain: float
    gain: float | None
    low_gain: float | None
    high_gain: float | None
    expected_spend: float
    spend: float
    offers: int
    logged: int  # those of them whose outcome is in the log
    controls: int
    standard_error: float | None
    surprise: float | None = None  # the outcomes of the users who got offers, less the model's forecast
    surprise_error: float | None = None

    @property
    def expected_gain_as_logged(self) -> float:
        """In proportion to the offers that the log holds."""
        return self.expected_gain * self.logged / max(self.offers, 1)

    @property
    def estimate(self) -> Estimate:
        figures = {"value": self.gain, "low": self.low_gain, "high": self.high_gain}
        figures["error"] = self.standard_error
        return Estimate(**{name: figure for name, figure in figures.items() if figure is not None})


class Pooled(Record):
    """Several measured lists together. Their draws are independent, so their variances add up."""

    entries: tuple[Entry, ...]

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> Self:
        return cls(entries=tuple(each for each in entries if each.logged and each.estimate.known))

    @property
    def gain(self) -> Estimate:
        if not self.entries:
            return Estimate()
        found = [each.estimate for each in self.entries]
        value, error = sum(each.value for each in found), math.hypot(*(each.error for each in found))
        margin = math.hypot(*(each.high - each.value for each in found))
        return Estimate(value=value, low=value - margin, high=value + margin, error=error)

    @property
    def expected_gain(self) -> float:
        return sum(each.expected_gain_as_logged for each in self.entries)

    @property
    def spend(self) -> float:
        return sum(each.spend for each in self.entries)

    @property
    def delivered(self) -> Estimate:
        """The measured gain as a share of the promised one."""
        return self.gain.times(1 / self.expected_gain) if self.expected_gain > 0 else Estimate()

    @property
    def dates(self) -> str:
        first, last = self.entries[0].as_of, self.entries[-1].as_of
        return f"list of {last}" if first == last else f"{len(self.entries)} lists of {first} to {last}"

    def split(self) -> tuple[Self, Self]:
        """The earlier lists, and those within RECENT_DAYS of the newest."""
        count = sum((self.entries[-1].as_of - each.as_of).days >= RECENT_DAYS for each in self.entries)
        return self.of(self.entries[:count]), self.of(self.entries[count:])

    @property
    def recent(self) -> Self:
        return self.split()[1]

    @property
    def trend(self) -> Estimate:
        """The recent lists' gain for each unit of spend, less that of the earlier ones."""
        if not all(part.spend for part in self.split()):
            return Estimate()
        before, now = (part.gain.times(1 / part.spend) for part in self.split())
        value, error = now.value - before.value, math.hypot(now.error, before.error)
        margin = float(ndtri(0.975)) * error
        return Estimate(value=value, low=value - margin, high=value + margin, error=error)

    def metrics(self) -> dict[str, float]:
        figures = {"ledger_expected_gain": self.expected_gain, "ledger_spend": self.spend}
        estimates = {"ledger_gain": self.gain, "recent_ledger_gain": self.recent.gain}
        for name, each in (estimates | {"ledger_trend": self.trend}).items():
            figures |= {name: each.value, f"low_{name}": each.low, f"high_{name}": each.high}
        return {name: figure for name, figure in figures.items() if self.entries and math.isfinite(figure)}


def summarise(sent: pd.DataFrame, paid_on_outcome: Mapping[str, float], sign: int = 1) -> pd.Series:
    """Sums over some of one list's `sent` rows, which add up across batches. The mapping holds prices.

    `sign` is -1 if a lower outcome is better.
    """
    rows = sent[np.isfinite(sent[columns.OUTCOME])]
    outcome, offer, propensity = rows[columns.OUTCOME], rows[lists.OFFER], rows[columns.PROPENSITY]
    residual = sign * (outcome - rows[lists.BASELINE].fillna(0))
    surprise = (residual - rows[lists.EXPECTED_GAIN])[offer]
    # An offer that the model cannot score has no forecast.
    missed = surprise[rows[lists.BASELINE].notna() & (rows[lists.EXPECTED_GAIN] != 0)]
    odds = ((1 - propensity) / propensity).where(~offer, 0)
    paid = rows[columns.ARM].map(paid_on_outcome).astype(float) * outcome
    logged = rows[lists.COST] if lists.COST in rows else pd.Series(np.nan, rows.index)
    terms = {
        "rows": pd.Series(1, sent.index),
        "offers": sent[lists.OFFER],
        "logged": offer,
        "controls": ~offer,
        "events": outcome != 0,
        "spend": logged.fillna(paid).fillna(rows[lists.EXPECTED_COST])[offer],
        "w_cost": odds * logged.fillna(0),
        "residual": residual[offer],
        "surprise": surprise,
        "surprise2": surprise**2,
        "forecasts": missed.notna(),
        "missed": missed,
        "missed2": missed**2,
        "w": odds,
        "wr": odds * residual,
        "ww": odds**2,
        "wwr": odds**2 * residual,
        "wwrr": (odds * residual) ** 2,
    }
    return pd.Series({name: float(values.sum()) for name, values in terms.items()})


def agreement(sums: pd.Series) -> float:
    """How well the log fits a list, to tell which of a date's lists was sent: a squared cosine, unscaled."""
    return float((sums["logged"] + sums["controls"]) ** 2 / max(sums["rows"], 1))


def conclude(sums: pd.Series, as_of: date, expected_gain: float, expected_spend: float) -> Entry | None:
    """None if the log holds none of the list's offers."""
    if sums["offers"] and not sums["logged"]:
        return None
    gain = _gain(sums) if sums["offers"] else Estimate(value=0, low=0, high=0, error=0)
    value, low, high, error = (figure if gain.known else None for _, figure in gain)
    forecast = min(sums["forecasts"], sums["events"]) >= MIN_EVENTS
    return Entry(
        as_of=as_of,
        expected_gain=expected_gain,
        gain=value,
        low_gain=low,
        high_gain=high,
        expected_spend=expected_spend,
        # What users cost without an offer is not the list's doing.
        spend=sums["spend"] - (sums["logged"] * sums["w_cost"] / sums["w"] if sums["w"] else 0),
        offers=int(sums["offers"]),
        logged=int(sums["logged"]),
        controls=int(sums["controls"]),
        standard_error=error,
        surprise=sums["missed"] if forecast else None,
        surprise_error=math.sqrt(sums["missed2"]) if forecast else None,
    )


def updated(before: Sequence[Entry], measured: Iterable[Entry]) -> tuple[Entry, ...]:
    """A new measurement replaces the old one, unless the log has since lost rows."""
    by_date = {each.as_of: each for each in before}
    for each in measured:
        if each.as_of not in by_date or each.logged >= by_date[each.as_of].logged:
            by_date[each.as_of] = each
    return tuple(by_date[day] for day in sorted(by_date))


def _gain(sums: pd.Series) -> Estimate:
    offers = sums["logged"]
    controls = sums["w"] ** 2 / sums["ww"] if sums["ww"] else 0  # Kish's effective number
    if min(offers, controls) < MIN_ROWS or sums["events"] < MIN_EVENTS:
        return Estimate()
    untreated = sums["wr"] / sums["w"]
    spread = sums["wwrr"] - 2 * untreated * sums["wwr"] + untreated**2 * sums["ww"]
    of_controls = max(spread, 0) / sums["ww"] * controls / (controls - 1)
    of_offers = max(sums["surprise2"] - sums["surprise"] ** 2 / offers, 0) / (offers - 1)
    # A few controls that lack the rare large outcomes also lack their variance, which the offers do show.
    error = math.sqrt(offers * of_offers + offers**2 * max(of_controls, of_offers) / controls)
    value, margin = sums["residual"] - offers * untreated, error * stdtrit(min(offers, controls) - 1, 0.975)
    return Estimate(value=value, low=value - margin, high=value + margin, error=error)
