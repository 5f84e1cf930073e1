"""Cut a recorded model in two: the features, and the linear head that reads them."""

from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor

from mcbm.models.backbone.graph import Graph, Node, Operand, PerImage
from mcbm.models.backbone.operations import COPIES

_SQUASHES = {"softmax", "log_softmax", "sigmoid"}


@dataclass(frozen=True)
class LinearHead:
    inputs: list[str]
    """The nodes that it reads: one, or two for a distilled model that averages two heads."""
    weight: Tensor
    """(outputs, width)"""
    bias: Tensor


def logits_of(graph: Graph, name: str) -> str:
    """The node under a closing softmax or sigmoid."""
    while (node := graph.nodes[name]).kind in _SQUASHES | COPIES and node.inputs[0] in graph.nodes:
        name = node.inputs[0]
    return name


def linear_head(graph: Graph, name: str) -> LinearHead | None:
    """The linear layer whose result is the node `name`, if there is one."""
    node = graph.nodes.get(name)
    if node is None or not node.inputs:
        return None
    if node.kind in COPIES:
        return linear_head(graph, node.inputs[0])
    if node.kind in ("linear", "conv2d") and graph.weights.keys() >= set(node.inputs[1:]):
        weight = graph.weights[node.inputs[1]].flatten(1)
        source = graph.nodes.get(node.inputs[0])
        if source is None or prod(source.shape) != 2 * weight.shape[1] or prod(node.shape) != 2 * len(weight):
            return None
        bias = graph.weights[node.inputs[2]] if node.args["bias"] else torch.zeros(len(weight))
        return LinearHead(node.inputs[:1], weight.clone(), bias.clone())
    if node.kind not in ("add", "mul", "div") or (first := linear_head(graph, node.inputs[0])) is None:
        return None
    other = node.args["other"]
    if node.kind != "add" and isinstance(other, int | float):
        scale = other if node.kind == "mul" else 1 / other
        return LinearHead(first.inputs, first.weight * scale, first.bias * scale)
    if node.kind == "add" and isinstance(other, Operand) and (second := linear_head(graph, other.name)):
        weight = torch.cat([first.weight, second.weight], dim=1)
        return LinearHead(first.inputs + second.inputs, weight, first.bias + second.bias)
    return None


def as_features(graph: Graph, names: list[str]) -> Graph:
    """The graph whose output is these nodes side by side, (images, width).

    A map is averaged over its positions, and a sequence of tokens gives its first.
    """
    nodes = dict(graph.nodes)

    def add(op: str, args: dict[str, Any], width: int) -> Operand:
        name = f"features{len(nodes)}"
        nodes[name] = Node(op, args, [2, width])
        return Operand(name)

    parts = []
    for name in names:
        ref, shape = Operand(name), nodes[name].shape
        if nodes[name].pooled:
            width = prod(shape[1:])
            parts.append(add("reshape.default", {"self": ref, "shape": [PerImage(1), width]}, width))
        elif len(shape) == 3:
            parts.append(add("select.int", {"self": ref, "dim": 1, "index": 0}, shape[2]))
        else:
            channels_last = shape[1] == shape[2] != shape[3]
            dims, width = ([1, 2], shape[3]) if channels_last else ([2, 3], shape[1])
            parts.append(add("mean.dim", {"self": ref, "dim": dims, "keepdim": False, "dtype": None}, width))
    if len(parts) > 1:
        parts = [add("cat.default", {"tensors": parts, "dim": 1}, sum(nodes[part.name].shape[1] for part in parts))]
    # The head's own in-place steps come before the new nodes, and must not be kept for their side effects.
    end = max(list(graph.nodes).index(name) for name in names) + 1
    later = set(list(graph.nodes)[end:])
    kept = {name: node for name, node in nodes.items() if name not in later}
    return Graph(kept, graph.weights, parts[0].name).pruned(parts[0].name)
