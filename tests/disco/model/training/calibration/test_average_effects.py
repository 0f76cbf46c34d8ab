import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from disco.model.training.calibration.average_effects import shrink_averages


def shrunk(effects):
    """Each effect has a standard error of 1."""
    return shrink_averages(torch.tensor(effects).double(), torch.full((len(effects) + 1,), 0.5).double(), 0.6)


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e4, 1e4))
def test_one_offer_stays_within_about_a_standard_error_and_a_clear_one_stays_put(effect):
    assert abs(shrunk([effect]) - effect) < (0.05 if abs(effect) > 5 else 1.1)


def test_a_huge_effect_does_not_hide_a_modest_one():
    assert abs(shrunk([10_000, 20])[1] - 20) < 0.1


def test_idle_offers_lose_their_noise_and_a_real_one_keeps_its_effect():
    found = shrunk([8, 0.9, -1.1, 0.3, -0.5, 1.2, -0.2, 0.1])
    assert abs(found[0] - 8) < 0.3
    assert found[1:].abs().max() < 0.3
