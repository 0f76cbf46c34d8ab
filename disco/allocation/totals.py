"""What tonight's list adds up to."""

from disco.metrics.estimate import Record


class Given(Record):
    """Totals over some users, as the model expects them."""

    users: int
    spend: float
    gain: float


class Allocation(Given):
    total: float  # the budget
    eligible: int
    explore: float  # the share in force: less than the config's when the budget cannot pay for that
    explored: Given
    arms: dict[str, Given]  # the control first
    unscored: tuple[str, ...]  # offers with a cost that the scoring model does not know
