"""Model averaging, against the exact posterior of a problem small enough to list."""

import pytest
import torch

from disco.model.training.regression import evidence
from disco.model.training.regression.averaging import average
from disco.model.training.regression.candidates import Group


@pytest.mark.parametrize("score", [[0.5, -1.0], [2.5, 0.3], [9.0, 0.5], [9.0, -7.0]])
def test_independent_terms_get_their_own_posterior_means(score):
    score, groups = torch.tensor(score).double(), [Group("single", (name,), 0.1) for name in "ab"]
    priors, gram = torch.full((2,), 0.1).double(), torch.eye(2).double()
    found = average(groups, priors, {"a": 0, "b": 1}, gram, score, {}, rows=1_000)
    exact = [evidence.shrink(each[None], torch.ones(1).double(), 0.1) for each in score]
    assert found.coefficients.tolist() == pytest.approx([float(each.values) for each in exact], abs=0.03)
    assert found.log_odds == pytest.approx(sum(each.log_odds for each in exact), abs=0.1)
    assert found.freedom == pytest.approx(sum(each.freedom for each in exact), abs=0.15)


def test_freedom_is_how_far_the_fit_follows_the_data():
    score, information = torch.tensor([3.0, -1, 4, 0.5]).double(), torch.tensor([1.0, 2, 3, 4]).double()
    found = evidence.shrink(score, information, 1)
    nudged = torch.stack(
        [evidence.shrink(score + step, information, 1).values for step in 1e-5 * torch.eye(4)]
    )
    moves = (nudged - found.values).diagonal() / 1e-5
    assert found.freedom == pytest.approx(float(moves @ information), rel=1e-3)
