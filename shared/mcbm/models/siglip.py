"""The two parts of SigLIP's forward pass that mcbm does its own way."""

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


def pool_regions(head: Any, patches: Tensor) -> Tensor:
    """(images, patches, width) to (images, REGIONS, width), by letting the pooling head see one window at a time.

    A whole image's embedding mixes up what belongs together: a yellow star beside a purple heart is closest to
    "purple star". A window's does not, and all of them cost about 1% of the encoder's time.
    """
    attention, visible = head.attention, region_windows(int(patches.shape[1] ** 0.5)).to(patches.device)
    query, key, value = (
        _heads(linear(inputs, weight, bias), attention.num_heads)
        for inputs, weight, bias in zip(
            (head.probe.expand(len(patches), REGIONS, -1), patches, patches),
            attention.in_proj_weight.chunk(3),
            attention.in_proj_bias.chunk(3),
            strict=True,
        )
    )
    pooled = attention.out_proj(scaled_dot_product_attention(query, key, value, visible).transpose(1, 2).flatten(2))
    regions: Tensor = pooled + head.mlp(head.layernorm(pooled))
    return regions


def region_windows(side: int) -> Tensor:
    """(REGIONS, side²): which cells of a square grid each region covers."""
    places = torch.arange(side)
    spans = torch.stack([(places >= start) & (places < start + side / 2) for start in (0, side // 4, side // 2)])
    windows = (spans[:, None, :, None] & spans[None, :, None, :]).reshape(REGIONS - 1, -1)
    return torch.cat([torch.ones_like(windows[:1]), windows])


def _heads(values: Tensor, count: int) -> Tensor:
    return values.view(*values.shape[:2], count, -1).transpose(1, 2)
