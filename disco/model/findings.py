"""What a fit found out about the experiment as a whole."""

from typing import Literal

from pydantic import BaseModel


class Findings(BaseModel, frozen=True):
    effect_varies: bool  # when held-out rows do not confirm it, everyone gets the average uplift
    layer3: Literal["learned", "assumed"]  # learned needs repeated exposures
    trait_share: float  # the share of y - E[y | x, t] that a re-run of the same arm is expected to repeat
    outcome_kind: str
