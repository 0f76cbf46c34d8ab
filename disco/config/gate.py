"""The `[gate]` section."""

from typing import Self

from pydantic import model_validator

from disco.config.section import Section

# The only checks that `allow` may name. Each rests on a judgement, which the data's owner may overrule.
ALLOWABLE_CHECKS = (
    "arm_shares",
    "balance",
    "drift",
    "event_copies",
    "event_ids",
    "event_span",
    "leak",
    "overlap",
    "shrunk",
    "stale",
    "unknown_users",
)


class Gate(Section):
    allow: tuple[str, ...] = ()  # checks to report without stopping: "drift", or "drift:COLUMN"

    @model_validator(mode="after")
    def _names_known_checks(self) -> Self:
        for name in self.allow:
            if name.partition(":")[0] not in ALLOWABLE_CHECKS:
                raise ValueError(f"{name!r} cannot be allowed; these can: {', '.join(ALLOWABLE_CHECKS)}")
        return self
