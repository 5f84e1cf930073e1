"""Where in an image a concept's score comes from."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mcbm.artifacts.model import ScoreMap
from mcbm.models.backbone.runtime import Activations
from mcbm.models.backbone.taps import SIDE


def heat(layer: ScoreMap, concepts: Sequence[int], activations: Activations, image: int) -> Tensor | None:
    """(concepts, rows, columns), from 0 to 1, for one image of a batch. None if the backbone keeps no positions."""
    if activations.located is not None:
        return _peaking_at_one(cell_logits(layer, concepts, activations, image).unflatten(1, (SIDE, SIDE)))
    if activations.maps is None or activations.maps[image, 0].numel() == 1:
        return None
    # The logit is the mean of the weights applied at each position, and a level that all share says nothing of where.
    local: Tensor = torch.tensordot(layer.weight[concepts], activations.maps[image].to(layer.weight), 1)
    return _peaking_at_one(local - local.mean((1, 2), keepdim=True))


def cell_logits(layer: ScoreMap, concepts: Sequence[int], activations: Activations, image: int) -> Tensor:
    """(concepts, cells): each cell's part of the logit of a concept that reads a place. They add up to that logit."""
    assert activations.located is not None and layer.place is not None
    columns, attention = (part[image].to(layer.weight) for part in activations.located)
    own = attention[layer.place[concepts]]
    bias = layer.bias[concepts, None] / own.sum(1, keepdim=True).clamp(min=1e-30)
    return own * (layer.weight[concepts] @ columns.T + bias)


def _peaking_at_one(values: Tensor) -> Tensor:
    above = values.clamp_min(0)
    return above / above.amax((1, 2), keepdim=True).clamp_min(1e-9)
