"""Example images of each concept."""

from itertools import accumulate

import torch

from mcbm.artifacts.data import Features
from mcbm.artifacts.model import Gallery, ScoreMap
from mcbm.context import Context
from mcbm.numerics.top_k import TopK

_EXAMPLES = 6


def choose_gallery(features: Features, layer: ScoreMap, context: Context) -> Gallery:
    """The training images with the highest logits, among those where a concept is present."""
    store, layer = context.store, layer.to(context.device)
    rows, top = features.rows("train"), TopK(len(layer.bias), _EXAMPLES)
    for positions, block in features.inputs.blocks(store, rows):
        logits = layer.logits(block.to(context.device))
        top.add(logits.masked_fill(logits <= 0, -torch.inf), rows[positions])
    best = [top.of(concept) for concept in range(len(layer.bias))]
    shown, files = torch.cat(best).unique(return_inverse=True)
    jpegs = features.thumbnails.jpegs(store, shown)
    return Gallery(
        jpegs=b"".join(jpegs),
        bounds=[0, *accumulate(map(len, jpegs))],
        images=[part.tolist() for part in files.split([len(part) for part in best])],
    )
