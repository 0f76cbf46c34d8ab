"""What a fit found out about the experiment as a whole."""

from typing import Literal

from pydantic import BaseModel


class Findings(BaseModel, frozen=True):
    effect_varies: bool  # the result of a test, which changes no score; false means no clear evidence
    layer3: Literal["learned", "assumed"]  # learned needs repeated exposures
    trait_share: float  # the share of y - E[y | x, t] that a re-run of the same arm is expected to repeat
    outcome_kind: str
    targeted: bool = False  # effects rest on the features explaining who got each arm
    # Unless it is "learned", personal scores are those from the features.
    history: Literal["learned", "no pattern", "none"] = "none"
