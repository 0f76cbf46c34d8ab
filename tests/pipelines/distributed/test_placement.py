"""Training and scoring on clusters whose nodes differ, or whose resources are useless or taken."""

import pytest
import ray
import torch
from ray.util.placement_group import placement_group, remove_placement_group

from disco.config import ModelSettings, Train
from disco.errors import ConfigError, DiscoError
from disco_pipelines.distributed import gpus, training_job
from disco_pipelines.distributed.placement import Placement, cores_for_each
from disco_pipelines.distributed.scoring_device import gpus_for

GPU_NODE, CPU_NODE = {"CPU": 3, "GPU": 1}, {"CPU": 8}


@pytest.mark.parametrize(
    ("workers", "use_gpu", "nodes", "cores", "reserved"),
    [
        (1, True, [GPU_NODE, CPU_NODE], 3, 1),
        (1, False, [GPU_NODE, CPU_NODE], 8, 4),
        (5, True, [GPU_NODE, {"CPU": 64, "GPU": 4}, {}], 3, 1),
        (4, True, [{"CPU": 2, "GPU": 4}, CPU_NODE], 0, 0.01),
        (6, False, [CPU_NODE, *[{"CPU": 1}] * 40], 1, 0.5),
    ],
)
def test_every_worker_fits_on_a_node_that_can_run_it(workers, use_gpu, nodes, cores, reserved):
    assert cores_for_each(workers, use_gpu, nodes, limit=8) == cores
    assert Placement(workers, use_gpu, cores).scaling.resources_per_worker["CPU"] == reserved


@pytest.mark.usefixtures("ray_engine")
def test_training_gives_up_on_what_another_job_holds(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "0.2")
    other_job = placement_group([{"CPU": ray.cluster_resources()["CPU"]}])
    try:
        assert other_job.wait(60)
        with pytest.raises(DiscoError, match="Another job may hold"):
            training_job.TrainingJob(tmp_path, None, ModelSettings(), tmp_path).run(Train(device="cpu"))
    finally:
        remove_placement_group(other_job)


@pytest.mark.usefixtures("ray_engine")
@pytest.mark.skipif(torch.cuda.is_available(), reason="Needs a Ray with no free GPU.")
def test_scoring_gives_up_on_a_gpu_that_is_never_free(tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "counted", lambda: 1)
    monkeypatch.setattr(gpus, "RELEASE_SECONDS", 0.2)
    with pytest.raises(ConfigError, match="other jobs hold"):
        gpus_for(None, tmp_path, "gpu")
