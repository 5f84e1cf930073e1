"""A model as data: a list of tensor operations, in the metadata of the safetensors file that holds its weights.

`torch.export.load` unpickles parts of its archive and evaluates its shape expressions, so a file in that format can
run code. This format can only name the arithmetic in `OPERATIONS`.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from mcbm.errors import InputError
from mcbm.models.backbone.operations import operation

FORMAT = 1
INPUT = "input"
_TORCH_CONSTANTS = (torch.dtype, torch.memory_format, torch.layout)


@dataclass(frozen=True)
class Operand:
    """The input, a weight, or a node's result."""

    name: str


@dataclass(frozen=True)
class PerImage:
    """A size that is `factor` times the number of images."""

    factor: int


@dataclass(frozen=True)
class Node:
    op: str
    args: dict[str, Any]
    """By name and in the operation's order, with defaults filled in."""
    shape: list[int]
    """Of the result, for a batch of two. Empty where the result is not one tensor."""

    @property
    def kind(self) -> str:
        """The operation without its overload or in-place mark: `add` for `add_.Tensor`."""
        return self.op.partition(".")[0].rstrip("_")

    @property
    def in_place(self) -> bool:
        return self.op.partition(".")[0].endswith("_")

    @property
    def pooled(self) -> bool:
        """Whether the result is one vector for each image, with no positions left."""
        return self.shape[:1] == [2] and sum(side > 1 for side in self.shape[1:]) <= 1

    @property
    def inputs(self) -> list[str]:
        return [leaf.name for leaf in leaves(self.args) if isinstance(leaf, Operand)]


@dataclass(frozen=True)
class Graph:
    nodes: dict[str, Node]
    """In the order in which they run."""
    weights: dict[str, Tensor]
    output: str

    def pruned(self, output: str) -> "Graph":
        """The part that computes `output`."""
        needed = {output}
        names = list(self.nodes)
        for name in reversed(names[: names.index(output) + 1]):
            # A write through a view changes a tensor without anything using its result.
            if name in needed or self.nodes[name].in_place:
                needed.update([name, *self.nodes[name].inputs])
        return Graph(
            {name: node for name, node in self.nodes.items() if name in needed},
            {name: weight for name, weight in self.weights.items() if name in needed},
            output,
        )

    def to_bytes(self) -> bytes:
        nodes = [[name, node.op, substitute(node.args, _encode), node.shape] for name, node in self.nodes.items()]
        # One metadata key, because safetensors writes several in no fixed order.
        text = json.dumps({"format": FORMAT, "nodes": nodes, "output": self.output}, separators=(",", ":"))
        weights = {name: weight.clone(memory_format=torch.contiguous_format) for name, weight in self.weights.items()}
        return safetensors.torch.save(weights, {"graph": text})

    @classmethod
    def from_bytes(cls, blob: bytes) -> "Graph":
        try:
            weights = safetensors.torch.load(blob)
            header = json.loads(blob[8 : 8 + int.from_bytes(blob[:8], "little")])
            stored = json.loads(header["__metadata__"]["graph"], object_hook=_decode)
            if stored["format"] != FORMAT:
                raise ValueError(f"its format is {stored['format']}, and this version of mcbm reads {FORMAT}")
            graph = cls({name: Node(*rest) for name, *rest in stored["nodes"]}, weights, stored["output"])
            known = {INPUT, *weights}
            for name, node in graph.nodes.items():
                operation(node.op)
                if name in known or not known.issuperset(node.inputs):
                    raise ValueError(f"node {name} is out of order")
                known.add(name)
            return graph.pruned(graph.output)
        except (safetensors.SafetensorError, LookupError, TypeError, ValueError, RecursionError) as error:
            raise InputError(f"The stored backbone cannot be read: {error}. Copy the run again, or refit.") from error


def leaves(value: Any) -> Iterator[Any]:
    """Everything in nested lists and dicts."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def substitute(value: Any, change: Callable[[Any], Any]) -> Any:
    """Nested lists and dicts, with `change` applied to every leaf."""
    if isinstance(value, dict):
        return {key: substitute(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [substitute(item, change) for item in value]
    return change(value)


def bind(args: Any, values: Mapping[str, Any], images: int, device: torch.device) -> Any:
    """Arguments as an operation takes them."""

    def resolve(leaf: Any) -> Any:
        if isinstance(leaf, Operand):
            return values[leaf.name]
        if isinstance(leaf, PerImage):
            return leaf.factor * images
        return device if isinstance(leaf, torch.device) else leaf

    return substitute(args, resolve)


def _encode(leaf: Any) -> Any:
    if isinstance(leaf, Operand):
        return {"$ref": leaf.name}
    if isinstance(leaf, PerImage):
        return {"$per_image": leaf.factor}
    if isinstance(leaf, torch.device):
        return {"$device": None}
    if isinstance(leaf, _TORCH_CONSTANTS):
        return {"$torch": str(leaf).removeprefix("torch.")}
    return leaf


def _decode(value: dict[str, Any]) -> Any:
    match value:
        case {"$ref": str(name)}:
            return Operand(name)
        case {"$per_image": int(factor)}:
            return PerImage(factor)
        case {"$device": None}:
            return torch.device("cpu")
        case {"$torch": name}:
            if not isinstance(vars(torch)[name], _TORCH_CONSTANTS):
                raise ValueError(f"torch.{name} is not a constant")
            return vars(torch)[name]
    return value
