"""The rows of a regression, and sums over them and over all workers."""

from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor

from disco.model.inputs import Slot, Term
from disco.model.nn.wide import Terms, level_of
from disco.model.training import collectives
from disco.model.training.chunks import in_chunks, map_chunks, sum_chunks
from disco.model.training.examples import Examples


class Sample:
    def __init__(self, examples: Examples, rows: Tensor) -> None:
        self.examples, self.rows = examples, rows
        self.chunks = [examples.values[part].T.contiguous() for part in in_chunks(rows)]
        self._user = examples.fold_key[rows].unique_consecutive(return_inverse=True)[1]

    @property
    def slots(self) -> Sequence[Slot]:
        return self.examples.slots

    def where(self, kept: Tensor) -> Self:
        return self if kept.all() else type(self)(self.examples, self.rows[kept])

    def map(self, work: Callable[[Tensor], Tensor]) -> Tensor:
        """From encoded values (slots, rows) to anything with rows on its last axis."""
        return map_chunks(work, self.chunks)

    def total(self, work: Callable[..., Tensor], *by_row: Tensor, most: int) -> Tensor:
        """The sum of `work(values, *by_row)` over all chunks, or over about `most` rows, on the CPU."""
        count = len(in_chunks(self.rows[: most // collectives.count() + 1]))
        return totals(sum_chunks(work, self.chunks[:count], *(in_chunks(each)[:count] for each in by_row)))

    def terms(self, terms: Sequence[Term]) -> Terms:
        return Terms(terms, self.slots).to(self.rows.device)

    def levels(self, label: str) -> Tensor:
        slot = self.slots.index((label, False))
        return level_of(torch.cat([chunk[slot] for chunk in self.chunks]))

    def clustered_variance(self, scores: Tensor) -> float:
        """Of the sum of scores that have mean zero, where one user's rows may be correlated.

        Rows are on the last axis, and the variances along any other are added up.
        """
        return total(torch.zeros_like(scores).index_add_(-1, self._user, scores).double().square())


def total(values: Tensor) -> float:
    """Of all values on all workers."""
    return float(totals(values.sum(dtype=torch.float64)))


def totals(own: Tensor) -> Tensor:
    """Each entry's sum over the workers, in float64 on the CPU, where the small matrices are solved."""
    return collectives.all_sum(own.double().contiguous()).cpu()
