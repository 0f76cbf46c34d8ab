"""CUDA graphs. A step of small networks is bound by kernel launches; a graph launches them as one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock

import torch

WARM_UP_CALLS = 3
_CAPTURES = RLock()  # torch allows one at a time in a process, so fits in parallel threads take turns


@contextmanager
def ready_for_graphs(device: torch.device) -> Iterator[None]:
    """Graphs are captured on the current card, whichever one holds the tensors."""
    if device.type != "cuda":
        yield
        return
    with _CAPTURES, torch.cuda.device(device):
        yield


def as_cuda_graph(work: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """`work`, which must read and write only tensors that stay in place. Each call runs it exactly once."""
    return _CudaGraph(work) if device.type == "cuda" else work


class _CudaGraph:
    def __init__(self, work: Callable[[], None]) -> None:
        self.work = work
        self.calls = 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self) -> None:
        self.calls += 1
        if self.calls <= WARM_UP_CALLS:
            # cuBLAS and autograd set themselves up on first use, which must happen before the capture.
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.work()
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if self.calls == WARM_UP_CALLS + 1:
            # Thread-local, because NCCL's watchdog thread goes on querying the card.
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.work()
        self.graph.replay()
