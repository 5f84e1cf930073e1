"""Say where in the image the features come from.

The walk goes back from the features to the step that merged positions: a pooling, a flattening, or the attention of
a class token. There each position gets its share. The shares are then carried forward through the same layers, with
norms and activations frozen at their values for this image, which makes those layers linear.

Shares are (images, rows, columns, channels), scaled so that their mean over positions is what they add up to.
"""

from collections.abc import Mapping
from math import prod, sqrt
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mcbm.models.backbone.attention import attention_shares
from mcbm.models.backbone.graph import INPUT, Graph, Node, Operand
from mcbm.models.backbone.operations import ACTIVATIONS, MOVES

_AVERAGES = {"mean", "sum", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "avg_pool1d", "avg_pool2d"}
_MAXIMA = {"amax", "max", "adaptive_max_pool1d", "adaptive_max_pool2d", "max_pool1d", "max_pool2d"}
_MAX_EXTRA_TOKENS = 8  # Class, distillation and register tokens, which come before the patches.
_MAX_FLATTENED_SIDE = 7


def feature_maps(graph: Graph, values: Mapping[str, Any]) -> Tensor:
    """(images, width, rows, columns), from every node's result. It is 1 × 1 if the walk finds no positions."""
    features: Tensor = values[graph.output].float()
    shares = _Walk(graph, values).shares(graph.output, 0)
    if shares is None or shares.shape[-1] != features.shape[1]:
        return features[:, :, None, None]
    # What no position accounts for, such as a bias, is spread evenly.
    even = features - shares.mean((1, 2))
    return (shares + even[:, None, None]).permute(0, 3, 1, 2).contiguous()


class _Walk:
    def __init__(self, graph: Graph, values: Mapping[str, Any]) -> None:
        self._graph, self._values = graph, values
        self._images = len(values[INPUT])
        self._known: dict[tuple[str, int], Tensor | None] = {}

    def shares(self, name: str, token: int) -> Tensor | None:
        """Of the vector that the node holds for each image; for a sequence, of the token at this index."""
        if (name, token) not in self._known:
            node = self._graph.nodes.get(name)
            self._known[name, token] = self._derive(name, node, token) if node and node.inputs else None
        return self._known[name, token]

    def _derive(self, name: str, node: Node, token: int) -> Tensor | None:
        source = node.inputs[0]
        if node.kind == "item":
            return self.shares(source, token)
        if node.kind in _AVERAGES | _MAXIMA:
            return self.shares(source, token) if self._is_pooled(source) else self._pooled(node)
        if (read := attention_shares(self._graph, node, self._values, token)) is not None:
            # Attention is patchy: neighbouring patches of one object get very different weights.
            grid = self._on_grid(read).permute(0, 3, 1, 2)
            return functional.avg_pool2d(functional.pad(grid, [1] * 4, "replicate"), 3, 1).permute(0, 2, 3, 1)
        if node.kind in ("reshape", "conv2d") and node.pooled and not self._is_pooled(source):
            flat = self._flattened(source)
            if flat is not None:
                return flat if node.kind == "reshape" else self._through(name, node, flat, token)
        if node.kind in ("select", "slice") and node.args["dim"] == 1:
            return self.shares(source, node.args.get("index") or node.args.get("start") or token)
        if node.kind in ("add", "sub", "cat", "concat"):
            return self._combined(node, token)
        if node.kind in ACTIVATIONS and not node.pooled:
            return None  # A transformer's MLP sees one token alone, so it says nothing of positions.
        if node.kind == "mul" and self.shares(source, token) is None and len(node.inputs) == 2:
            source = node.inputs[1]
        shares = self.shares(source, token)
        return None if shares is None else self._through(name, node, shares, token, source)

    def _through(self, name: str, node: Node, shares: Tensor, token: int, source: str = "") -> Tensor | None:
        """Carry shares through one layer."""
        args, channels = node.args, shares.shape[-1]

        def vector(value: Any) -> Tensor:
            """A weight, or each image's value, shaped to multiply shares."""
            tensor: Tensor = self._values[value.name].float()
            if tensor.numel() in (1, channels):
                return tensor.flatten()
            rows = tensor.reshape(self._images, -1, 1 if tensor.numel() == self._images else channels)
            return rows[:, min(token, rows.shape[1] - 1), None, None]

        if node.kind in MOVES | {"slice"}:
            return shares
        if node.kind in ("linear", "conv2d"):
            weight: Tensor = self._values[args["weight"].name].flatten(1).float()
            return shares @ weight.T if weight.shape[1] == channels else None
        if node.kind in ("batch_norm", "layer_norm", "rms_norm"):
            if node.kind == "batch_norm":
                spread = vector(args["running_var"])
            elif node.kind == "layer_norm":
                shares, spread = shares - shares.mean(-1, True), vector(args["input"]).var(-1, False, True)
            else:
                spread = vector(args["input"]).square().mean(-1, True)
            return shares * (spread + (args["eps"] or 0)).rsqrt() * (vector(args["weight"]) if args["weight"] else 1)
        if node.kind in ACTIVATIONS:
            before, after = vector(Operand(source)), vector(Operand(name))
            if node.kind == "sigmoid":
                return shares * after * (1 - after)
            return shares * torch.where(before.abs() > 1e-12, after / before, 0)
        if node.kind in ("mul", "div"):
            other = args["self"] if args["other"] == Operand(source) else args["other"]
            if isinstance(other, Operand) and not self._is_pooled(other.name) and other.name not in self._graph.weights:
                return None  # The gate of a transformer's MLP.
            factor = vector(other) if isinstance(other, Operand) else other
            return shares * factor if node.kind == "mul" else shares / factor
        return None

    def _combined(self, node: Node, token: int) -> Tensor | None:
        joined = node.kind in ("cat", "concat")
        if joined and (not node.pooled or self._values[node.inputs[0]].ndim == 3):
            return self.shares(node.inputs[0], token) if node.args["dim"] == 1 else None  # Class token, then patches.
        parts = [self.shares(source, token) for source in node.inputs]
        found = [part for part in parts if part is not None]
        if not found:
            return None
        grid = max((part.shape[1:3] for part in found), key=prod)
        sized = [None if part is None else _resized(part, grid) for part in parts]
        if joined:
            widths = [prod(self._values[source].shape[1:]) for source in node.inputs]
            blanks = [found[0].new_zeros(self._images, *grid, width) for width in widths]
            return torch.cat([blank if part is None else part for part, blank in zip(sized, blanks, strict=True)], -1)
        signs = (1, node.args["alpha"] * (-1 if node.kind == "sub" else 1))
        return torch.stack([part * sign for part, sign in zip(sized, signs, strict=False) if part is not None]).sum(0)

    def _pooled(self, node: Node) -> Tensor | None:
        value: Tensor = self._values[node.inputs[0]].float()
        if node.kind.endswith(("1d", "2d")):
            channel = 1
        else:
            dims = node.args.get("dim") or []
            reduced = {dim % value.ndim for dim in ([dims] if isinstance(dims, int) else dims)}
            kept = [dim for dim in range(1, value.ndim) if dim not in reduced and value.shape[dim] > 1]
            if len(kept) != 1:
                return None
            channel = kept[0]
        inner = self._graph.nodes.get(node.inputs[0])
        if inner and inner.kind == node.kind and channel == 1 and self._values[inner.inputs[0]].ndim == 4:
            value = self._values[inner.inputs[0]].float()  # Pooled in two steps, as in `x.mean(3).mean(2)`.
        value = value.movedim(channel, -1)
        if value.ndim not in (3, 4):
            return None
        shares = value if value.ndim == 4 else self._on_grid(value)
        if node.kind in _MAXIMA:
            winners = (shares == shares.amax((1, 2), True)).float()
            return shares * winners / winners.mean((1, 2), True)
        return shares * prod(shares.shape[1:3]) if node.kind == "sum" else shares

    def _flattened(self, source: str) -> Tensor | None:
        """Each number of a flattened map belongs to the cell that it came from."""
        value: Tensor = self._values[source].float()
        if value.ndim != 4 or 1 in value.shape[1:]:
            return None
        rows, columns = (
            functional.one_hot(torch.arange(side, device=value.device) * min(side, _MAX_FLATTENED_SIDE) // side).float()
            for side in value.shape[2:]
        )
        cells = rows.shape[1] * columns.shape[1]
        return torch.einsum("nchw,hy,wx->nyxchw", value * cells, rows, columns).flatten(3)

    def _on_grid(self, tokens: Tensor) -> Tensor:
        """(images, tokens, channels) without the tokens that are not patches, as (images, rows, columns, channels)."""
        count = tokens.shape[1]
        height, width = self._values[INPUT].shape[2:]
        grids = [node.shape[2:] for node in self._graph.nodes.values() if node.kind == "conv2d" and not node.pooled]
        rows = max(1, int(sqrt(count * height / width)))
        rows, columns = next(
            (grid for grid in reversed(grids) if 0 <= count - prod(grid) <= _MAX_EXTRA_TOKENS),
            (min(rows, count), max(1, min(count // rows, round(rows * width / height)))),
        )
        return tokens[:, count - rows * columns :].reshape(len(tokens), rows, columns, -1)

    def _is_pooled(self, name: str) -> bool:
        return name in self._graph.nodes and self._graph.nodes[name].pooled


def _resized(shares: Tensor, grid: torch.Size) -> Tensor:
    if shares.shape[1:3] == grid:
        return shares
    return functional.interpolate(shares.permute(0, 3, 1, 2), grid, mode="bilinear").permute(0, 2, 3, 1)
