"""What the gate found. Later stages read it without Great Expectations or Spark."""

from collections.abc import Collection
from typing import Literal

from pydantic import BaseModel

from disco.data.drift import Drift

Stage = Literal["training", "scoring"]


class Check(BaseModel, frozen=True):
    table: str
    name: str  # a kind, or "kind:column"
    passed: bool
    message: str  # what holds, or what is wrong
    stops: Stage | None  # what a failure would make wrong; None when it is only reported


def is_allowed(check: str, allow: Collection[str]) -> bool:
    """By its whole name, or by its kind."""
    return check in allow or check.partition(":")[0] in allow


def verdict(
    name: str, holds: str, fault: str | None, table: str = "exposures", stops: Stage | None = "training"
) -> Check:
    """A check that fails with the message `fault`, or without one passes with the message `holds`."""
    return Check(table=table, name=name, passed=not fault, message=fault or holds, stops=stops)


class GateResult(BaseModel, frozen=True):
    checks: tuple[Check, ...]
    drift: tuple[Drift, ...] = ()  # the largest first

    @property
    def training_faults(self) -> list[str]:
        return self._failures("training")

    @property
    def scoring_faults(self) -> list[str]:
        return self._failures("scoring")

    @property
    def notices(self) -> list[str]:
        """Failed checks that stop nothing."""
        return self._failures(None)

    def _failures(self, stage: Stage | None) -> list[str]:
        return [f"{c.table}: {c.message}" for c in self.checks if not c.passed and c.stops == stage]
