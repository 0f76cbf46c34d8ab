"""Finds exposures whose outcome window overlaps that of another offer to the same user."""

from pyspark.sql import Column, Window
from pyspark.sql import functions as F

from disco.config import Config
from disco.data import columns
from disco.data.preparation import Reason
from disco_jobs.reading.input_tables import KEY

# Lists are not sent at the same hour each time, so windows may overlap by this much.
SLACK_SHARE, MAX_SLACK_DAYS = 0.1, 0.75


def is_offer(config: Config) -> Column:
    """A dose that is near no arm counts as an offer. A gap among named arms does not."""
    control = F.col(columns.ARM).isin(*config.control_spellings)
    return F.coalesce(~control, F.lit(bool(config.offers)))


def overlapping(config: Config, today: float) -> dict[Reason, Column]:
    """Other rows of the control disturb nothing. Offers after today are not known yet."""
    window = config.exposures.outcome_window_days
    if not (window and config.exposures.user_id):
        return {}
    reach, time = window - min(SLACK_SHARE * window, MAX_SLACK_DAYS), F.col(columns.TIME)
    offered_at = F.when(is_offer(config) & (time <= today) & F.col(KEY).isNotNull(), time)

    def nearest_before(order: Column) -> Column:
        earlier = Window.partitionBy(KEY).orderBy(order).rangeBetween(Window.unboundedPreceding, -1)
        return F.last(offered_at, ignorenulls=True).over(earlier)

    # Rows at one time are left for the gate to refuse.
    second = F.round(time * 86_400).try_cast("long")
    return {
        Reason.AFTER_OFFER: time - nearest_before(second.asc()) < reach,
        Reason.BEFORE_OFFER: nearest_before(second.desc()) - time < reach,
    }
