"""Notices from the ledger that users' responses have changed, so that training and promotion can follow.

A list's gain is too noisy for that, as it rests on the few users who were held back. The outcomes of those
who got offers are many, so Page's CUSUM watches how far they fall from the model's forecast. A change in
the baseline alone also sets it off, which costs some precision and biases nothing.
"""

import math
from collections.abc import Sequence
from datetime import date

from disco.config.decisions import Promotion
from disco.data.profile import Profile, Treatment
from disco.evaluation.ledger import Entry

SLACK = 0.15  # of a list's promised gain: a model is always off by a little
MIN_SLACK, ALARM = 0.5, 5  # in standard errors: by chance, about one alarm in 500 lists


def changed_on(ledger: Sequence[Entry]) -> date | None:
    """The first list of the latest run of lists whose outcomes were too high, or too low."""
    return max((start for sign in (1, -1) if (start := _last_alarm(ledger, sign))), default=None)


def with_change(profile: Profile, ledger: Sequence[Entry], as_of: date, today: float) -> Profile:
    """Marks the rows from before a change, to count for less. `today` is `as_of` in the rows' times."""
    if not (changed := changed_on(ledger)):
        return profile
    update = {"changed_at": math.floor(today) - (as_of - changed).days}
    return profile.model_copy(update={"treatment": profile.treatment.model_copy(update=update)})


def age_limit(rule: Promotion, tonight: Treatment, champion_saw_until: float) -> Promotion:
    """After a change or a launch, a champion is old once the days of evidence since then have doubled."""
    starts = [] if tonight.changed_at is None else [tonight.changed_at]
    ran = [period for period in tonight.periods if period.rows]
    for offer in tonight.arms[1:]:
        first = next((period for period in ran if offer in period.rows), None)
        starts += [first.start] if first and first is not ran[0] else []
    seen = champion_saw_until - max(starts, default=-math.inf)
    return Promotion(max_age_days=min(rule.max_age_days, max(seen, 0)))


def _last_alarm(ledger: Sequence[Entry], sign: int) -> date | None:
    total, start, alarm = 0.0, None, None
    for entry in ledger:
        if entry.surprise is None or not entry.surprise_error:
            continue
        slack = max(SLACK * abs(entry.expected_gain_as_logged) / entry.surprise_error, MIN_SLACK)
        start = start if total else entry.as_of
        # The ceiling lets a run end soon after the model has caught up.
        total = min(max(total + sign * entry.surprise / entry.surprise_error - slack, 0), 2 * ALARM)
        alarm = start if total > ALARM else alarm
    return alarm
