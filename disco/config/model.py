"""The `[model]` section, which `DiscoModel` also takes as keywords."""

from typing import Literal

from pydantic import Field

from disco.config.section import Section


class ModelSettings(Section):
    seed: int = Field(default=0, ge=0, lt=2**63)
    loss: Literal["likelihood", "paper"] = "likelihood"
    max_steps: int | None = Field(default=None, gt=0)  # by default it follows the number of rows
