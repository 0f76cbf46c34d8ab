"""A second device made of CPU memory, which refuses what a GPU refuses. It says nothing of CUDA."""

from contextlib import contextmanager
from weakref import WeakSet

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

CARD = torch.device("cpu", 1)
storages = WeakSet()


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def on_card(tensor):
    return tensor.untyped_storage() in storages


def put_on_card(result):
    storages.update(tensor.untyped_storage() for tensor in tensors_in(result))
    return result


class Moves(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        if name == "__get__" and function.__self__ is torch.Tensor.device and on_card(args[0]):
            return CARD
        if name in ("numpy", "__array__"):
            assert not on_card(args[0]), "NumPy cannot read a tensor on the card"
        if name == "grad" and on_card(args[0][0]):
            with _disable_current_modes():  # autograd's own tensors follow the real device
                return put_on_card(function(*args, **kwargs))
        result = function(*args, **kwargs)
        if name == "cpu" and on_card(result):
            result = result.clone()
            storages.discard(result.untyped_storage())
        if name == "to" and not on_card(result):
            target = args[1] if args[1:] else None
            if on_card(target) if isinstance(target, torch.Tensor) else target == CARD:
                return put_on_card(result.clone())
        return put_on_card(result) if kwargs.get("device") == CARD else result


class Operators(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, given = operator.overloadpacket.__name__, tensors_in(args, kwargs)
        # A copy may cross devices, an index may stay on the CPU, and so may a lone number.
        if name == "copy_" or (name == "index" and on_card(args[0])):
            given = given[:1]
        places = {on_card(tensor) for tensor in given if on_card(tensor) or tensor.dim()}
        assert len(places) < 2, f"{name} mixes devices"
        result = operator(*args, **(kwargs or {}))
        return put_on_card(result) if True in places else result


@contextmanager
def pretend_card():
    with Moves(), Operators():
        yield CARD
