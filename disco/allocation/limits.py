"""The limits on a list, as one vector, and what each user's arms would use of them."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd

from disco.config.decisions import Budget, group_key
from disco.data.labels import Column, as_labels

Kind = Literal["total", "guardrails", "max_users", "totals"]  # their keys under [budget]


@dataclass(frozen=True)
class Candidates:
    """A batch of users. Arms are on the second axis, the control first, which gains and uses nothing."""

    user_hash: np.ndarray  # uint64
    free: np.ndarray  # eligible, and not waiting for a cooldown or a window
    group: np.ndarray  # from `Limits.groups_of`
    gains: np.ndarray
    costs: np.ndarray
    guardrails: np.ndarray  # (users, arms, guardrails): what each arm adds
    comparable: np.ndarray  # false for an offer that the user may get only by exploration

    def net_gains(self, min_return: float | None) -> np.ndarray:
        surplus: np.ndarray = self.gains - (min_return or 0) * self.costs
        return surplus


@dataclass(frozen=True)
class Limits:
    """First those that all users share, then a total for each group, then an endless one for other users."""

    kinds: tuple[Kind, ...]
    names: tuple[str, ...]
    amounts: np.ndarray
    capped: tuple[int, ...]  # the arms that have a `max_users`
    min_return: float | None

    @classmethod
    def of(cls, budget: Budget, arms: tuple[str, ...]) -> Self:
        caps = {arm: budget.max_users[arm] for arm in arms[1:] if arm in budget.max_users}
        rows: list[tuple[Kind, str, float]] = [("total", "", budget.total)]
        rows += [("guardrails", name, amount) for name, amount in sorted(budget.guardrails.items())]
        rows += [("max_users", arm, amount) for arm, amount in caps.items()]
        rows += [("totals", name, amount) for name, amount in [*budget.totals.items(), ("", np.inf)]]
        kinds, names, amounts = zip(*rows, strict=True)
        return cls(kinds, names, np.array(amounts, float), tuple(map(arms.index, caps)), budget.min_return)

    @property
    def shared(self) -> int:
        return self.kinds.index("totals")

    @property
    def groups(self) -> int:
        return len(self.kinds) - self.shared

    @property
    def guardrails(self) -> tuple[str, ...]:
        return self.names[1 : 1 + self.kinds.count("guardrails")]

    def groups_of(self, labels: Column) -> np.ndarray:
        """The last group holds the users whose label has no total."""
        places = {group_key(name): place for place, name in enumerate(self.names[self.shared : -1])}
        if not places:
            return np.zeros(len(labels), np.intp)
        found = as_labels(labels)
        groups = [
            *(places.get(group_key(each), len(places)) for each in found.dictionary.to_pylist()),
            len(places),
        ]
        return np.asarray(np.take(groups, found.indices.fill_null(len(groups) - 1)))

    def usage(self, users: Candidates) -> np.ndarray:
        """(users, arms, places): of each shared limit, and then of the total of the user's group."""
        usage = np.empty((*users.costs.shape, self.shared + 1), order="F")
        first_cap = 1 + len(self.guardrails)
        usage[..., 0] = usage[..., -1] = users.costs
        usage[..., 1:first_cap] = users.guardrails
        usage[..., first_cap:-1] = np.eye(usage.shape[1])[:, self.capped]
        return usage

    def places(self, group: np.ndarray) -> np.ndarray:
        """(users, places): the limits that `usage` is about."""
        return np.column_stack([np.tile(np.arange(self.shared), (len(group), 1)), self.shared + group])

    def add_up(self, usage: np.ndarray, group: np.ndarray) -> np.ndarray:
        """From (users, places) to a sum for each limit."""
        return np.append(usage[:, :-1].sum(axis=0), np.bincount(group, usage[:, -1], self.groups))


def hash_ids(ids: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(ids, categorize=False)


def config_key(kind: Kind, name: str) -> str:
    return f"{kind}.{name}" if name else kind
