"""The GPUs that a job can really use. Ray also counts Apple's, and those whose driver is too old."""

import time

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

RELEASE_SECONDS = 30  # time enough for the last job's workers to give theirs back


def counted() -> int:
    return int(ray.cluster_resources().get("GPU", 0))


def fault() -> str | None:
    """Why CUDA fails on one of the nodes with GPUs. The driver's own node may have none."""
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    # It reserves nothing, so it cannot wait for another job. Its process ends, which frees the card.
    probe = ray.remote(num_cpus=0, max_calls=1)(_cuda_fault)
    places = (NodeAffinitySchedulingStrategy(node, soft=False) for node in nodes)
    faults = ray.get([probe.options(scheduling_strategy=place).remote() for place in places])
    return next(filter(None, faults), None)


def any_free() -> bool:
    deadline = time.monotonic() + RELEASE_SECONDS
    while not (free := ray.available_resources().get("GPU", 0) >= 1) and time.monotonic() < deadline:
        time.sleep(0.2)
    return bool(free)


def _cuda_fault() -> str | None:
    import torch

    try:
        torch.ones(1, device="cuda").sum().item()
    except (AssertionError, RuntimeError) as error:  # a CPU build of torch asserts
        return str(error).splitlines()[0]
    return None
