"""What tonight's list adds up to."""

from disco.metrics.estimate import Record


class Given(Record):
    """Totals over some users, as the model expects them."""

    users: int
    spend: float
    gain: float


class Allocation(Given):
    total: float  # the budget
    personal: bool = False  # it was spent by the personal scores
    eligible: int
    waiting: int = 0  # eligible users whose cooldown or outcome window is open
    held_back: int = 0  # listed users who get the control, to measure the list by
    following: float = 1  # the share of listed users who get the policy's offer without a draw
    explored: Given  # the users who drew a random arm
    arms: dict[str, Given]  # the control first
    unscored: tuple[str, ...]  # offers that are not measured yet, and so are only explored

    @property
    def offers(self) -> int:
        return sum(given.users for given in list(self.arms.values())[1:])
