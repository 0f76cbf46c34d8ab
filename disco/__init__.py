"""What each subsidy would do for each user, and whether a past result was the subsidy or luck."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from disco import metrics
    from disco.allocation.frames import allocate
    from disco.interactive.evaluation import evaluate
    from disco.model.api import DiscoModel

__all__ = ["DiscoModel", "allocate", "evaluate", "metrics"]

_HOMES = {
    "DiscoModel": "disco.model.api",
    "allocate": "disco.allocation.frames",
    "evaluate": "disco.interactive.evaluation",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line and the Spark jobs never pay for torch.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name == "metrics":
        return import_module("disco.metrics")
    raise AttributeError(f"module 'disco' has no attribute {name!r}")
