"""Record a module's forward pass as a graph.

The module runs on two images and on three. Sizes that differ between the runs follow the batch; any other difference
means that the module cannot be stored as a graph.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from mcbm.models.backbone.graph import INPUT, Graph, Node, Operand, PerImage, leaves, substitute
from mcbm.models.backbone.operations import OPERATIONS

# All become `reshape`, which takes any memory layout and, unlike a bare `squeeze()`, a batch of one.
_RESHAPES = {"reshape", "view", "_unsafe_view", "view_as", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"}
_DROPOUTS = {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}
_READS = {"item", "is_nonzero", "_local_scalar_dense", "equal", "allclose"}


class UntraceableError(Exception):
    """Completes the sentence "The model cannot be stored as a graph: ..."."""


def trace(module: nn.Module, forward: Callable[[Tensor], list[Tensor]], images: Tensor) -> tuple[Graph, list[str]]:
    """Record `forward` on `images` (3, 3, height, width). Also returns the node of each tensor that it returned."""
    (two, outputs), (three, _) = (_record(module, forward, images[:count]) for count in (2, 3))
    if two.outline() != three.outline():
        raise UntraceableError("its steps change with the number of images")
    nodes = {name: replace(node, args=_merge(node.args, three.nodes[name].args)) for name, node in two.nodes.items()}
    return Graph(nodes, two.weights, outputs[0]), outputs


def _record(
    module: nn.Module, forward: Callable[[Tensor], list[Tensor]], images: Tensor
) -> tuple["_Recorder", list[str]]:
    # The fused path of nn.MultiheadAttention would hide the attention weights that heat maps need.
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        # In inference mode, `linear`, `conv2d` and the like arrive whole, not as the kernels that one device picks.
        with torch.inference_mode():
            images = images.clone()
            with _Recorder(module, images) as recorder:
                outputs = forward(images)
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
    if not recorder.dynamic.issuperset(recorder.names.get(id(output)) for output in outputs):
        raise UntraceableError("its result is not computed from the image by torch operations")
    return recorder, [recorder.names[id(output)] for output in outputs]


class _Recorder(TorchDispatchMode):
    def __init__(self, module: nn.Module, images: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.nodes: dict[str, Node] = {}
        self.weights: dict[str, Tensor] = {}
        self.names = {id(images): INPUT}
        self.dynamic = {INPUT}
        self._alive = [images, *chain(module.parameters(), module.buffers())]  # So that no id is used twice.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.__name__.partition(".")[0]
        kind = name.rstrip("_")
        given = dict(zip((arg.name for arg in func._schema.arguments), args, strict=False)) | kwargs
        named = {arg.name: given.get(arg.name, arg.default_value) for arg in func._schema.arguments}
        refs = substitute(named, self._ref)
        dynamic = any(isinstance(leaf, Operand) and leaf.name in self.dynamic for leaf in leaves(refs))
        result = func(*args, **kwargs)
        if kind in _READS and dynamic:
            raise UntraceableError("it takes decisions in Python from the values in an image")
        if kind in _READS:
            return result
        if kind in _RESHAPES and func is not torch.ops.aten.view.dtype:
            self._add("reshape.default", {"self": refs["self"], "shape": list(result.shape)}, result, dynamic)
        elif kind in ("detach", "lift_fresh") or (kind in _DROPOUTS and not named["train"]):
            self.names[id(result)] = next(iter(refs.values())).name
            self._alive.append(result)
        elif func.namespace == "aten" and kind in OPERATIONS:
            self._add(func.__name__, refs, result, dynamic)
        elif dynamic or torch.Tag.nondeterministic_seeded in func.tags:
            raise UntraceableError(f"it uses the operation {func}, which mcbm does not run")
        else:  # It does not depend on the image, so its result is stored as a weight when something uses it.
            self.names.pop(id(result), None)
        return result

    def outline(self) -> list[Any]:
        return [node.op for node in self.nodes.values()] + [weight.shape for weight in self.weights.values()]

    def _ref(self, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        if id(leaf) not in self.names:
            name = self.names[id(leaf)] = f"w{len(self.weights)}"
            self.weights[name] = leaf.detach()
            self._alive.append(leaf)
        return Operand(self.names[id(leaf)])

    def _add(self, op: str, args: dict[str, Any], result: Any, dynamic: bool) -> None:
        name = f"n{len(self.nodes)}"
        self.nodes[name] = Node(op, args, list(result.shape) if isinstance(result, Tensor) else [])
        self.names[id(result)] = name
        self._alive.append(result)
        if dynamic:
            self.dynamic.add(name)
        if isinstance(result, list | tuple):
            for index, part in enumerate(result):
                self._add("item", {"results": Operand(name), "index": index}, part, dynamic)


def _merge(two: Any, three: Any) -> Any:
    """Arguments for any batch, from those for two images and for three."""
    if isinstance(two, dict):
        return {key: _merge(two[key], three[key]) for key in two}
    if isinstance(two, list) and len(two) == len(three):
        return [_merge(*pair) for pair in zip(two, three, strict=True)]
    if two == three:
        return two
    if isinstance(two, int) and two * 3 == three * 2:
        return PerImage(two // 2)
    raise UntraceableError("its steps change with the number of images")
