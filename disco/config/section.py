from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """A table of the config file. Unknown keys are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
