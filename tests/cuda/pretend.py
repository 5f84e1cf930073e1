"""A pretend GPU, so that mixing up devices fails on machines that have none.

Tensors stay in the CPU's memory, but those sent to "cuda" say that they are there, and CUDA's rules are enforced on
them. It shows nothing about CUDA's own kernels, rounding, memory or speed, and it holds in one thread only.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
_ANSWERS = {Tensor.device.__get__: CUDA, Tensor.is_cuda.__get__: True, Tensor.is_cpu.__get__: False}
_INDEXING = {"__getitem__", "__setitem__"}
_EITHER_DEVICE = {"copy_", "expand_as", "view_as", "reshape_as", "_has_compatible_shallow_copy_type"}
_PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "mv", "dot", "addmm", "linear", "einsum"}


def _on_gpu(value):
    """The mark is on the storage, which views share."""
    return isinstance(value, Tensor) and value.layout == torch.strided and hasattr(value.untyped_storage(), "on_gpu")


def _tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class PretendGpu(TorchFunctionMode):
    allocations = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__.partition(".")[0]
        if function in _ANSWERS and _on_gpu(args[0]):
            return _ANSWERS[function]
        if name in _EITHER_DEVICE or function in (torch.device, torch._C._nn._parse_to, Tensor.data.__set__):
            return function(*args, **kwargs)
        places = [
            value for value in (*args, kwargs.get("device")) if isinstance(value, torch.device) or _is_cuda(value)
        ]
        if name in ("to", "type_as") and isinstance(other := (*args, None)[1], Tensor):
            places = [CUDA if _on_gpu(other) else CPU]
        elif name in ("cpu", "cuda"):
            function, places = (lambda tensor, **_: tensor), [name]
        elif "cpu" in [value for value in (*args[1:2], kwargs.get("device")) if isinstance(value, str)]:
            places = [CPU]
        inputs = _tensors((args, kwargs))
        gpu = _is_cuda(places[0]) if places else any(map(_on_gpu, inputs))
        if not gpu and not any(map(_on_gpu, inputs)):
            return function(*args, **kwargs)

        _check(function, name, args, kwargs, moving=bool(places))
        if places:
            args, kwargs = tree_map(lambda value: CPU if _is_cuda(value) else value, (args, kwargs))
        result = function(*args, **kwargs)
        if places and inputs and result is inputs[0] and _on_gpu(result) != gpu:
            result = result.clone()
        for tensor in _tensors(result) if gpu else ():
            tensor.untyped_storage().on_gpu = True
            self.allocations += 1
        return result


def _check(function, name, args, kwargs, moving):
    if name in ("numpy", "__array__") or "mkldnn" in getattr(function, "__module__", ""):
        raise RuntimeError(f"{name} needs tensors on the CPU")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{name} got a CPU generator for a tensor on the GPU")
    if name in _PRODUCTS and not all(tensor.is_floating_point() for tensor in _tensors(args)):
        raise RuntimeError(f"CUDA has no {name} for integers")
    indices = tree_leaves(args[1:2], is_leaf=lambda index: isinstance(index, list))
    if moving or (name == "__setitem__" and not any(isinstance(index, Tensor | list) for index in indices)):
        return  # writing to a slice is a copy, which may cross devices
    operands = [*args, *kwargs.values()]
    if name in _INDEXING and _on_gpu(args[0]):
        del operands[1]  # indices may come from the CPU
    # A lone number on the CPU may join in, unless it is written to or is part of a list.
    written = args[0] if (name.endswith("_") and not name.endswith("__")) or name in _INDEXING else kwargs.get("out")
    operands = [x for x in operands if not (isinstance(x, Tensor) and x.ndim == 0 and x is not written)]
    if not all(map(_on_gpu, _tensors(operands))):
        raise RuntimeError(f"{name} got tensors on two devices, cuda:0 and cpu")


@contextmanager
def pretend_gpu():
    autocast = torch.autocast
    with (
        patch("torch.autocast", lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs)),
        patch("torch.cuda.is_bf16_supported", lambda **_: True),
        PretendGpu() as mode,
    ):
        yield mode
