"""The wide path: a linear map from inputs, products of two inputs, and every level of a label."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from disco.model.inputs import MISSING, Slot, Term, ramps_first
from disco.model.nn.encoding import PiecewiseLinear
from disco.model.spec import WideSpec


class Terms(nn.Module):
    """Encoded values (slots, rows) to terms (terms, rows): 1, then each input in use, then the products."""

    factors: Tensor

    def __init__(self, terms: Sequence[Term], slots: Sequence[Slot]) -> None:
        super().__init__()
        inputs = ramps_first(each for term in terms for each in term)
        products = list(dict.fromkeys(term for term in terms if len(term) == 2))
        ordered: list[Term] = [(), *((each,) for each in inputs), *products]
        self.places = {term: place for place, term in enumerate(ordered)}
        self.basis = PiecewiseLinear(inputs, slots)
        factors = torch.tensor([[self.places[each,] for each in term] for term in products]).long()
        self.register_buffer("factors", factors.view(-1, 2).T.contiguous(), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        terms = values.new_empty(len(self.places), values.shape[1])
        first_product = len(terms) - self.factors.shape[1]
        terms[0] = 1
        inputs, (left, right) = terms[:first_product], self.factors
        self.basis(values, out=inputs[1:])
        torch.index_select(inputs, 0, left, out=terms[first_product:]).mul_(inputs.index_select(0, right))
        return terms


class WidePath(nn.Module):
    """Encoded values (slots, rows) to (outputs, rows)."""

    weight: Tensor  # (outputs, terms)
    levels: Tensor  # (the levels of each label in turn, outputs)

    def __init__(self, spec: WideSpec, slots: Sequence[Slot], outputs: int) -> None:
        super().__init__()
        self.terms = Terms(spec.terms, slots)
        self.labels = [(slots.index((name, False)), size) for name, size in spec.labels.items()]
        self.register_buffer("weight", torch.zeros(outputs, len(self.terms.places)))
        self.register_buffer("levels", torch.zeros(sum(spec.labels.values()), outputs))

    def forward(self, values: Tensor) -> Tensor:
        result: Tensor = self.weight @ self.terms(values)
        start = 0
        for slot, size in self.labels:
            result += self.levels.index_select(0, level_of(values[slot]) + start).T
            start += size
        return result


def level_of(codes: Tensor) -> Tensor:
    """A label's codes as positions in a table."""
    return codes.long() - MISSING
