"""What a model is. It is saved with the weights, so a later change of rules cannot reinterpret them."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import BaseModel, Field

from disco.data.profile import Categorical, Numeric, Profile
from disco.model.inputs import Input, Slot, Term, Transform, all_inputs, slots_of
from disco.model.outcomes import AnyFamily, choose_family

DOSE_PIECES = 4

Link = Literal["logit", "log", "identity"]  # for a side outcome of 0 or 1, an amount, and any number


class Sizes(BaseModel, frozen=True):
    members: int  # of the ensemble
    hidden: int = 24
    embedding: int = 12
    traits: int = 2
    context: int = 16  # the width of the networks that deal with traits
    distilled: tuple[int, ...] = ()  # the width of each layer of the distilled network, if there is one


class WideSpec(BaseModel, frozen=True):
    terms: tuple[Term, ...] = ()
    labels: dict[str, int] = {}  # the size of each one's table

    @property
    def slots(self) -> list[Slot]:
        inputs = (each for term in self.terms for each in term)
        return [*slots_of(inputs), *((name, False) for name in self.labels)]


class Extremes(BaseModel, frozen=True):
    """Users whose average outcome is beyond these bounds are few, and far noisier than the rest."""

    low: float
    high: float
    errors: tuple[float, ...]  # of each offer's uplift, for each unit beyond the bound


class SideSpec(BaseModel, frozen=True):
    link: Link
    wide: WideSpec
    arms: tuple[str, ...]  # those with enough rows; a dose may have had none near it


class HistorySpec(BaseModel, frozen=True):
    traits: int
    usual_gap: float  # in days, from an exposure back to the last one in its past
    shortest_gap: float


class ModelSpec(BaseModel, frozen=True):
    profile: Profile  # the features, the outcome, and the arms with their shares and periods
    family: AnyFamily = Field(discriminator="kind")
    transforms: dict[str, Transform]  # for each numeric feature and dose
    inputs: tuple[Input, ...]
    dose_inputs: tuple[Input, ...]
    sizes: Sizes
    rare_levels: dict[str, tuple[str, ...]] = {}  # of each label: those in training that the profile lacks
    wide: WideSpec | None = None
    propensity: WideSpec | None = None  # if the features predict the arm
    coverage: WideSpec | None = None  # if they predict which rows of a mixed log were random
    uncertainty: WideSpec | None = None  # older models have none; it reads only labels that `wide` does
    extremes: Extremes | None = None
    history: HistorySpec | None = None  # if users' pasts predict their outcomes
    sides: tuple[SideSpec, ...] = ()  # for each of the profile's

    @property
    def slots(self) -> list[Slot]:
        """The values that scoring reads."""
        paths = [self.wide, self.propensity, self.coverage, *(side.wide for side in self.sides)]
        return list(dict.fromkeys([*slots_of(self.inputs), *(slot for p in paths if p for slot in p.slots)]))

    def levels(self, label: Categorical) -> tuple[str, ...]:
        """In the order of their codes."""
        return *label.shares, *self.rare_levels.get(label.name, ())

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
