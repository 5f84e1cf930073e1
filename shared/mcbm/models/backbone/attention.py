"""What one token reads from each of the others in an attention layer."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mcbm.models.backbone.graph import INPUT, Graph, Node
from mcbm.models.backbone.operations import COPIES


def attention_shares(graph: Graph, node: Node, values: Mapping[str, Any], token: int) -> Tensor | None:
    """(images, tokens, heads × channels), or None if the node is not attention.

    Vision transformers park facts about the whole image in a few background patches, which every token then attends
    to. Those patches say nothing of where a thing is, so a token's share is divided by how much more than the average
    it is attended to.
    """
    found = _weights_and_values(graph, node, values)
    if found is None:
        return None
    weights, read = (tensor.reshape(len(values[INPUT]), -1, *tensor.shape[-2:]) for tensor in found)
    queries, tokens = weights.shape[2:]
    shares = (weights[:, :, min(token, queries - 1), :, None] * read).transpose(1, 2).flatten(2) * tokens
    if queries == tokens:
        shares = shares / (weights.mean((1, 2)) * tokens).clamp(min=1)[..., None]
    return shares


def _weights_and_values(graph: Graph, node: Node, values: Mapping[str, Any]) -> tuple[Tensor, Tensor] | None:
    """(..., queries, tokens) and (..., tokens, channels)."""
    if node.kind == "scaled_dot_product_attention":
        query, key, value = (values[name].float() for name in node.inputs[:3])
        scores = query @ key.mT * (node.args["scale"] or query.shape[-1] ** -0.5)
        if node.args["attn_mask"]:
            mask = values[node.args["attn_mask"].name]
            scores = scores.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
        return scores.softmax(-1), value
    if node.kind in ("matmul", "bmm"):
        source = graph.nodes.get(node.inputs[0])
        while source and source.kind in COPIES:
            source = graph.nodes.get(source.inputs[0])
        if source and source.kind == "softmax":
            return values[node.inputs[0]].float(), values[node.inputs[1]].float()
    return None
