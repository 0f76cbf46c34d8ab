"""How many training workers to start, on which device, and with how many threads."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import ray
from ray.train.v2.api.config import ScalingConfig

from disco.config import Train
from disco.errors import ConfigError
from disco_pipelines.distributed import gpus

MAX_THREADS = 8  # the networks are too small to keep more busy


@dataclass(frozen=True)
class Placement:
    workers: int
    use_gpu: bool
    cores: int  # for each worker; 0 if there are fewer cores than workers

    @property
    def scaling(self) -> ScalingConfig:
        # Half of the cores, so that another job's few do not keep the workers waiting.
        reserved = self.cores // 2 or max(self.cores / 2, 0.01)
        return ScalingConfig(
            num_workers=self.workers,
            use_gpu=self.use_gpu,
            resources_per_worker={"CPU": reserved, "GPU": int(self.use_gpu)},
            # CPU workers use more cores than they reserve, so packing them would overload a node.
            placement_strategy="PACK" if self.use_gpu else "SPREAD",
        )


def place(settings: Train) -> Placement:
    use_gpu = _uses_gpus(settings)
    workers = settings.workers or (gpus.counted() if use_gpu else 1)
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    limit = int(os.environ.get("OMP_NUM_THREADS") or MAX_THREADS)
    return Placement(workers, use_gpu, cores_for_each(workers, use_gpu, nodes, limit))


def cores_for_each(workers: int, use_gpu: bool, nodes: Sequence[Mapping[str, float]], limit: int) -> int:
    """The most that still lets every worker fit on a node."""

    def room(node: Mapping[str, float], cores: int) -> float:
        return min(node.get("CPU", 0) // cores, node.get("GPU", 0) if use_gpu else workers)

    fitting = (cores for cores in range(1, limit + 1) if sum(room(node, cores) for node in nodes) >= workers)
    return max(fitting, default=0)


def _uses_gpus(settings: Train) -> bool:
    counted, needed = gpus.counted(), settings.workers or 1
    if settings.device == "cpu" or (settings.device == "auto" and not counted):
        return False
    if counted and (fault := gpus.fault()):
        if settings.device == "gpu":
            raise ConfigError(f"[train] needs a GPU, and CUDA cannot use Ray's: {fault}")
        print(f"Training on CPUs, because CUDA cannot use Ray's GPUs: {fault}", flush=True)
        return False
    if needed > counted:
        raise ConfigError(f"[train] needs a GPU for each of {needed} workers, and Ray has {counted}.")
    return True
