"""Prepare a graph to run fast on one device: constants computed once, weights cast, convolutions fused."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from mcbm.errors import InputError
from mcbm.models.backbone.fusion import find_fusions, fused_convolution
from mcbm.models.backbone.graph import INPUT, Graph, Node, PerImage, bind, leaves
from mcbm.models.backbone.operations import ACTIVATIONS, operation

Values = dict[str, Any]


@dataclass(frozen=True)
class _Step:
    name: str
    inputs: list[str]
    compute: Callable[[Values, int], Any]
    """From the results so far and the number of images."""


class Plan:
    """The body runs in `dtype`. The tail, from the last pooling on, runs in float32."""

    def __init__(self, graph: Graph, size: tuple[int, int], device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        self._constants, nodes = _fold(graph, device)
        names = list(nodes)
        cut = max((index + 1 for index, name in enumerate(names) if not nodes[name].pooled), default=0)
        fusions = find_fusions(nodes, self._constants)
        absorbed = {name for fusion in fusions.values() for name in fusion.names[:-1]}
        self._body = []
        for name in names[:cut]:
            if fusion := fusions.get(name):
                shape = nodes[fusion.inputs[0]].shape if fusion.inputs[0] in nodes else [2, 3, *size]
                compute = fused_convolution(fusion, self._constants, shape, dtype)
                self._body.append(_Step(name, fusion.inputs, compute))
            elif name not in absorbed:
                self._body.append(self._step(name, nodes[name], dtype))
        self._tail = [self._step(name, nodes[name], torch.float32) for name in names[cut:]]
        self.computed = {step.name for step in self._body + self._tail}
        self._tail_inputs = {source for step in self._tail for source in step.inputs} & {INPUT, *names[:cut]}
        last_use = {source: step.name for step in self._body for source in step.inputs}
        self._freed: dict[str, list[str]] = {step.name: [] for step in self._body}
        for source in last_use.keys() - self._tail_inputs - self._constants.keys():
            self._freed[last_use[source]].append(source)

    def run(self, images: Tensor, *, keep: Container[str] = ()) -> Values:
        """For normalised (images, 3, height, width) `images`: the last results and those to `keep`, by node name."""
        values = {**self._constants, INPUT: images}
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._dtype == torch.bfloat16):
            for step in self._body:
                values[step.name] = step.compute(values, len(images))
                for source in self._freed[step.name]:
                    if source not in keep:
                        del values[source]
        for source in self._tail_inputs:
            if isinstance(values[source], Tensor) and values[source].is_floating_point():
                values[source] = values[source].float()
        with torch.autocast(self._device.type, enabled=False):
            for step in self._tail:
                values[step.name] = step.compute(values, len(images))
        return values

    def _step(self, name: str, node: Node, dtype: torch.dtype) -> _Step:
        if node.pooled and node.kind in ACTIVATIONS:  # Maps need what went in as well as what came out.
            node = replace(node, op=node.op.replace("_.", "."))
        function, args = operation(node.op), dict(node.args)
        if node.kind in ("linear", "conv2d"):
            for key in ("weight", "bias"):
                if args[key] and args[key].name in self._constants:
                    args[key] = self._constants[args[key].name].to(dtype)
        ordered, device = list(args.values()), self._device
        return _Step(name, node.inputs, lambda values, images: function(*bind(ordered, values, images, device)))


def _fold(graph: Graph, device: torch.device) -> tuple[Values, dict[str, Node]]:
    """Everything that does not depend on the images, computed; and the nodes that do."""
    constants: Values = {name: weight.to(device) for name, weight in graph.weights.items()}
    nodes = {}
    for name, node in graph.nodes.items():
        if constants.keys() >= set(node.inputs) and not any(isinstance(leaf, PerImage) for leaf in leaves(node.args)):
            constants[name] = operation(node.op)(*bind(node.args, constants, 1, device).values())
        elif node.in_place and node.inputs[0] in constants:
            raise InputError("The model changes its own weights as it predicts, so one image would affect the next.")
        else:
            nodes[name] = node
    return constants, nodes
