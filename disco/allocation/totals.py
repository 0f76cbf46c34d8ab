"""What tonight's list adds up to."""

from pydantic import Field

from disco.allocation.limits import Kind, config_key
from disco.metrics.estimate import Estimate, Record


class Given(Record):
    """Totals over some users, as the model expects them."""

    users: int
    spend: float
    gain: float


class Limit(Record):
    kind: Kind
    name: str  # of the guardrail, the offer or the group
    amount: float
    used: float
    price: float  # the gain that one more unit of it would buy, beyond `min_return`

    @property
    def key(self) -> str:
        return config_key(self.kind, self.name)

    @property
    def binds(self) -> bool:
        return self.price > 0


class Measured(Record):
    """The list's totals, corrected by how the model's expectations fared on held-out users."""

    gain: Estimate = Estimate()
    spend: Estimate = Estimate()  # unknown unless the cost is learned
    guardrails: dict[str, Estimate] = Field(default_factory=dict)
    return_on_spend: Estimate = Estimate()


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
    limits: tuple[Limit, ...] = ()  # the total first
    empty_groups: tuple[str, ...] = ()  # those with a total and no user
    min_return: float | None = None
    short_of_return: int = 0  # users who got nothing only because of `min_return`
    cost_factors: dict[str, float] = Field(default_factory=dict)  # by which learned costs were multiplied
    measured: Measured | None = None

    @property
    def offers(self) -> int:
        return sum(given.users for given in list(self.arms.values())[1:])

    @property
    def marginal_return(self) -> float:
        """What the last unit of money bought, where no other limit binds."""
        return (self.min_return or 0) + (self.limits[0].price if self.limits else 0)

    @property
    def min_return_binds(self) -> bool:
        """While the total binds, it asks for more than `min_return` does."""
        return bool(self.short_of_return) and not any(limit.binds for limit in self.limits[:1])
