"""What a model is. It is saved with the weights, so a later change of rules cannot reinterpret them."""

from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel, Field

from disco.data.profile import Numeric, Profile
from disco.model.inputs import MAX_LEVELS, Input, Transform, all_inputs
from disco.model.outcomes import AnyFamily, choose_family

DOSE_PIECES = 4


class Sizes(BaseModel, frozen=True):
    members: int  # of the ensemble
    hidden: int = 24
    embedding: int = 12
    traits: int = 2
    context: int = 16  # the width of the networks that deal with traits
    levels: int = MAX_LEVELS  # of a category
    distilled: tuple[int, ...] = ()  # the width of each layer of the distilled network, if there is one


class ModelSpec(BaseModel, frozen=True):
    profile: Profile  # the features, the outcome, and the arms with their shares and periods
    family: AnyFamily = Field(discriminator="kind")
    transforms: dict[str, Transform]  # for each numeric feature and dose
    inputs: tuple[Input, ...]
    dose_inputs: tuple[Input, ...]
    sizes: Sizes

    @classmethod
    def of(cls, profile: Profile, inputs: Sequence[Input], sizes: Sizes) -> Self:
        doses = profile.treatment.doses
        numeric = [each for each in (*profile.features, *doses) if isinstance(each, Numeric)]
        return cls(
            profile=profile,
            family=choose_family(profile.outcome),
            transforms={each.name: Transform.of(each) for each in numeric},
            inputs=tuple(inputs),
            dose_inputs=all_inputs(doses, 0, DOSE_PIECES),
            sizes=sizes,
        )
