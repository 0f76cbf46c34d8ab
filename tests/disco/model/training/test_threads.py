"""Work that is cut into parts gives what the whole would, on any number of threads."""

import pytest
import torch

from disco import DiscoModel
from disco.model.training.chunks import AT_ONCE, CHUNK, in_chunks, map_chunks, sum_chunks
from disco.model.training.history import likelihood
from disco.model.training.hyperparameters import HISTORY
from disco.simulate.panels import PanelWorld


@pytest.fixture(autouse=True)
def _two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("rows", [0, 1, (AT_ONCE + 1) * CHUNK + 1])
def test_a_pass_in_chunks_reaches_each_row_once(rows):
    values = torch.rand(3, rows, generator=torch.Generator().manual_seed(0))
    assert map_chunks(torch.square, in_chunks(values)).equal(values.square())
    on_two = sum_chunks(lambda part: part @ part.T, in_chunks(values))
    torch.testing.assert_close(on_two, values.double() @ values.double().T, rtol=1e-5, atol=0)
    torch.set_num_threads(1)
    assert sum_chunks(lambda part: part @ part.T, in_chunks(values)).equal(on_two)


def test_histories_teach_the_same_in_parts_as_whole(monkeypatch):
    world = PanelWorld("continuous", visits=6, irregular=True)
    log, users = world.simulate(1_000)

    def personal(step_cells):
        monkeypatch.setattr(likelihood, "HISTORY", HISTORY._replace(step_cells=step_cells))
        model = DiscoModel(max_steps=40).fit(log, **world.roles)
        assert model.findings.history == "learned"
        return model.uplift(users, history=log)

    whole, in_parts = personal(10**9), personal(4_000)
    assert (whole - in_parts).std(axis=None) < 0.1 * whole.std(axis=None)
