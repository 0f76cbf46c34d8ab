"""The training loop: resuming, several workers, and the GPU."""

from functools import partial
from typing import get_args

import numpy as np
import pytest
import torch
from torch import distributed, multiprocessing
from torch.utils._python_dispatch import TorchDispatchMode

from disco import DiscoModel
from disco.config.model import ModelSettings
from disco.data import frames
from disco.model.api import Reduction
from disco.model.training import loop
from disco.simulate import worlds
from disco.simulate.panels import PanelWorld
from tests.disco.model.training.pretend_card import pretend_card

QUICK = ModelSettings(max_steps=60)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


def train(profile, batches, settings, device="cpu", **options):
    return DiscoModel(**settings.model_dump(), device=device).fit_prepared(profile, batches, **options)


def late_launch(users):
    """The offer starts on the second day, so the first teaches only the baseline."""
    world = worlds.trait_and_luck(users, 0.5, exposures=3)
    world.frame.loc[world.frame["time"] == 0, "arm"] = "none"
    return world


def targeted_counts(users):
    world = worlds.trait_and_luck(users, 0.5)
    world.frame.loc[world.frame["x0"] < 0, "arm"] = "none"
    world.frame["outcome"] = np.exp(world.frame["outcome"] / 2).round()
    return world


WORLDS = [
    worlds.retention,
    worlds.revenue,
    partial(worlds.trait_and_luck, trait_share=0.5),
    late_launch,
    targeted_counts,
]


def prepared():
    world = worlds.trait_and_luck(2_000, 0.5, seed=3)
    roles = frames.Roles(world.features, (), ["arm"], "none", None, "outcome", "user", "time", None)
    rows, profile, _ = frames.prepare(world.frame, roles)
    return world, rows, profile


def same_weights(first, second):
    return all(torch.equal(part, second.state_dict()[name]) for name, part in first.state_dict().items())


def error(model, world):
    return np.sqrt(((model.uplift(world.frame) - world.uplift) ** 2).mean(axis=None))


def test_a_resumed_fit_ends_where_an_unbroken_one_does(tmp_path):
    _, rows, profile = prepared()
    whole = train(
        profile, [rows], QUICK, on_progress=lambda progress: progress.save(tmp_path / str(progress.round))
    )
    last = len(list(tmp_path.iterdir()))
    for saved in (8, last - 1):
        later = []
        resumed = train(profile, [rows], QUICK, on_progress=later.append, resume=tmp_path / str(saved))
        assert [progress.round for progress in later] == list(range(saved + 1, last + 1))
        assert same_weights(whole, resumed)


def test_the_order_and_batching_of_rows_do_not_matter():
    _, rows, profile = prepared()
    shuffled = rows.sample(frac=1, random_state=0)
    assert same_weights(train(profile, [rows], QUICK), train(profile, [shuffled[:7], shuffled[7:]], QUICK))


def train_one_rank(rank, folder, device):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
    _, rows, profile = prepared()
    # Unequal shares, and only the second worker holds any pairs.
    mine = (rows["disco_time"] == 1) & (rows["disco_user_hash"] % 2 == 0)
    train(profile, [rows[mine if rank == 0 else ~mine]], QUICK, device=device).save(folder / str(rank))
    distributed.destroy_process_group()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_two_workers_end_with_the_same_weights(device, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    multiprocessing.spawn(train_one_rank, (tmp_path, device), nprocs=2)
    first, second = (DiscoModel.load(tmp_path / rank) for rank in "01")
    world, rows, profile = prepared()
    assert same_weights(first, second)
    assert first.findings.layer3 == "learned"
    assert error(first, world) < error(train(profile, [rows], QUICK), world) + 0.05


@pytest.mark.parametrize("world", WORLDS)
def test_a_step_never_talks_to_the_host_as_a_cuda_graph_requires(world, monkeypatch):
    used = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            used.add(operator.overloadpacket.__name__)
            return operator(*args, **(kwargs or {}))

    def recorded(work):
        with Recorder():
            work()

    monkeypatch.setattr(loop, "as_cuda_graph", lambda work, _: partial(recorded, work))
    experiment = world(500)
    DiscoModel(max_steps=1).fit(experiment.frame, **experiment.roles)
    assert "baddbmm" in used
    assert not used & {"_local_scalar_dense", "lift_fresh", "nonzero", "masked_select"}


@needs_gpu
def test_a_gpu_trains_and_scores_as_the_cpu_does():
    world, rows, profile = prepared()
    on_cpu, on_gpu = (train(profile, [rows], ModelSettings(), device=device) for device in ("cpu", "cuda"))
    assert error(on_gpu, world) < error(on_cpu, world) + 0.05
    uplift = on_cpu.uplift(world.frame)["coupon"]
    assert (on_cpu.to("cuda").uplift(world.frame)["coupon"] - uplift).abs().max() < 0.01 * uplift.std()


@pytest.mark.parametrize("world", WORLDS)
def test_training_and_scoring_keep_their_tensors_on_one_device(world):
    experiment = world(1_500)
    frame = experiment.frame
    with pretend_card() as card:
        with pytest.raises(AssertionError, match="mixes devices"):
            torch.ones(2, device=card) + torch.ones(2)
        model = DiscoModel(max_steps=5, device=card).fit(frame, **experiment.roles)
        answers = []
        for device in (torch.device("cpu"), card):
            assert model.to(device).predictor.device == device
            layer_3 = [model.counterfactual(frame, reduction) for reduction in get_args(Reduction)]
            others = [model.uplift(frame), model.predict(frame), model.quantile(frame, 0.3)]
            others += [model.uplift_interval(frame).low]
            answers.append(np.column_stack([*layer_3, *others, model.abduct(frame).mean]))
    assert np.allclose(*answers)


def test_histories_keep_their_tensors_on_one_device():
    world = PanelWorld("revenue", visits=5)
    log, users = world.simulate(400)
    with pretend_card() as card:
        model = DiscoModel(max_steps=5, device=card).fit(log, **world.roles)
        answers = [
            np.append(model.to(device).uplift(users, history=log), model.counterfactual(log, history=log))
            for device in (torch.device("cpu"), card)
        ]
    assert model.findings.history == "learned"
    assert np.allclose(*answers)
