"""The parts of SigLIP's forward pass that mcbm does its own way."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention

from mcbm.numerics import onednn

REGIONS = 10  # the whole image, then a 3×3 grid of overlapping windows of half its side


def encode(tower: Any, tokens: Tensor) -> Tensor:
    """Run a vision or text tower's encoder on (batch, tokens, width)."""
    if not (tokens.is_cpu and tokens.dtype == torch.bfloat16 and onednn.has_linear(torch.bfloat16)):
        encoded: Tensor = tower.encoder(inputs_embeds=tokens).last_hidden_state
        return encoded
    # In bfloat16 on a CPU, plain products beat the fused attention kernel, and oneDNN applies GELU almost for free.
    for layer in tower.encoder.layers:
        attention, mlp, normed = layer.self_attn, layer.mlp, layer.layer_norm1(tokens)
        query, key, value = (
            _heads(project(normed), attention.num_heads)
            for project in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        mixed = ((query * attention.scale) @ key.mT).softmax(-1) @ value
        tokens = tokens + attention.out_proj(mixed.transpose(1, 2).flatten(2))
        wide = onednn.linear(layer.layer_norm2(tokens), mlp.fc1.weight, mlp.fc1.bias, "gelu")
        tokens = tokens + mlp.fc2(wide)
    return tokens


def pool(head: Any, patches: Tensor, weights: Tensor) -> Tensor:
    """(images, patches, width) to (images, regions, width), by letting the pooling head see one region at a time.

    `weights`, ([images,] regions, patches), says how much of each patch is in each region. A whole image's embedding
    mixes up what belongs together: a yellow star beside a purple heart is closest to "purple star". A region's does
    not, and all of them cost about 1% of the encoder's time.
    """
    attention = head.attention
    query, key, value = (
        _heads(linear(inputs, weight, bias), attention.num_heads)
        for inputs, weight, bias in zip(
            (head.probe.expand(len(patches), weights.shape[-2], -1), patches, patches),
            attention.in_proj_weight.chunk(3),
            attention.in_proj_bias.chunk(3),
            strict=True,
        )
    )
    mask = weights if weights.dtype == torch.bool else weights.clamp(min=1e-9).log().unsqueeze(-3).to(patches)
    return _project(head, scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2))


def each_alone(head: Any, patches: Tensor) -> Tensor:
    """(images, patches, width): what the pooling head would give if it saw only that patch."""
    attention = head.attention
    return _project(head, linear(patches, attention.in_proj_weight.chunk(3)[2], attention.in_proj_bias.chunk(3)[2]))


def _project(head: Any, values: Tensor) -> Tensor:
    pooled = head.attention.out_proj(values)
    embeddings: Tensor = pooled + head.mlp(head.layernorm(pooled))
    return embeddings


def region_windows(side: int) -> Tensor:
    """(REGIONS, side²): which cells of a square grid each region covers."""
    places = torch.arange(side)
    spans = torch.stack([(places >= start) & (places < start + side / 2) for start in (0, side // 4, side // 2)])
    windows = (spans[:, None, :, None] & spans[None, :, None, :]).reshape(REGIONS - 1, -1)
    return torch.cat([torch.ones_like(windows[:1]), windows])


def _heads(values: Tensor, count: int) -> Tensor:
    return values.view(*values.shape[:2], count, -1).transpose(1, 2)
