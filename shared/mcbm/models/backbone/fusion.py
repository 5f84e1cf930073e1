"""Run convolution, batch norm, residual sum and ReLU as one step."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mcbm.models.backbone.graph import Node
from mcbm.numerics import onednn


@dataclass(frozen=True)
class Fusion:
    names: list[str]
    """The nodes that it replaces. It runs in the place of the last."""
    inputs: list[str]
    """The convolution's input, then the residual if there is one."""
    convolution: Node
    norm: Node | None
    relu: bool


def find_fusions(nodes: Mapping[str, Node], constants: Mapping[str, Any]) -> dict[str, Fusion]:
    """By the name of their last node."""
    users = defaultdict(list)
    for name, node in nodes.items():
        for source in node.inputs:
            users[source].append(name)
    order = list(nodes)
    position = {name: index for index, name in enumerate(order)}
    taken: set[str] = set()

    def follower(name: str, kind: str) -> Node | None:
        """The only user of `name`, if it is of this kind and nothing is overwritten before it runs."""
        if len(users[name]) != 1 or (user := users[name][0]) in taken or nodes[user].kind != kind:
            return None
        between = order[position[name] + 1 : position[user]]
        return None if any(nodes[other].in_place for other in between) else nodes[user]

    fusions = {}
    for name, node in nodes.items():
        if node.op != "conv2d.default" or node.pooled or not constants.keys() >= set(node.inputs[1:]):
            continue
        names, inputs = [name], node.inputs[:1]
        norm = follower(name, "batch_norm")
        if norm and not norm.args["training"] and constants.keys() >= set(norm.inputs[1:]):
            names += users[name]
        else:
            norm = None
        if (add := follower(names[-1], "add")) and add.args["alpha"] == 1 and len(add.inputs) == 2:
            other = next(source for source in add.inputs if source != names[-1])
            if other in nodes and nodes[other].shape == node.shape and not (add.in_place and add.inputs[0] == other):
                names += users[names[-1]]
                inputs.append(other)
        if relu := follower(names[-1], "relu") is not None:
            names += users[names[-1]]
        taken.update(names)
        fusions[names[-1]] = Fusion(names, inputs, node, norm, relu)
    return fusions


def fused_convolution(
    fusion: Fusion, constants: Mapping[str, Any], input_shape: list[int], dtype: torch.dtype
) -> Callable[[Mapping[str, Any], int], Tensor]:
    weight, bias = _folded(fusion, constants)
    weight, bias = weight.to(dtype, memory_format=torch.channels_last), bias.to(dtype)
    args = fusion.convolution.args
    stride, padding, dilation = ((args[key] * 2)[:2] for key in ("stride", "padding", "dilation"))

    def operands(values: Mapping[str, Any]) -> list[Tensor]:
        return [values[name].to(dtype).contiguous(memory_format=torch.channels_last) for name in fusion.inputs]

    def portable(values: Mapping[str, Any], _images: int) -> Tensor:
        source, *residual = operands(values)
        result = torch.conv2d(source, weight, bias, stride, padding, dilation, args["groups"])
        result = result.add_(residual[0]) if residual else result
        return result.relu_() if fusion.relu else result

    if not (weight.is_cpu and onednn.has_convolution(dtype)):
        return portable

    geometry = (padding, stride, dilation, args["groups"])
    shape, residual = [1, *input_shape[1:]], len(fusion.inputs) > 1
    kernel = onednn.convolution(weight, bias, geometry, shape, residual=residual, relu=fusion.relu)
    return lambda values, _images: kernel(*operands(values))


def _folded(fusion: Fusion, constants: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
    """The weight and bias of the one convolution that equals convolution then batch norm."""

    def constant(node: Node, key: str, default: float = 0.0) -> Any:
        return constants[node.args[key].name] if node.args[key] else default

    weight = constant(fusion.convolution, "weight")
    bias = weight.new_zeros(len(weight)) + constant(fusion.convolution, "bias")
    if (norm := fusion.norm) is None:
        return weight, bias
    scale = constant(norm, "weight", 1.0) * (constant(norm, "running_var") + norm.args["eps"]).rsqrt()
    return weight * scale.view(-1, 1, 1, 1), (bias - constant(norm, "running_mean")) * scale + constant(norm, "bias")
