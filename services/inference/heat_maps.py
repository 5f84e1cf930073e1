"""Where in an image the evidence for a concept lies."""

import torch
from torch import Tensor


def heat(maps: Tensor, weight: Tensor) -> Tensor:
    """`maps` (width, rows, columns) and `weight` (concepts, width) to (concepts, rows, columns), from 0 to 1.

    A concept's logit is the mean of its weights applied at each position. The map shows what lies above that
    mean, since a level that all positions share says nothing about where the concept is.
    """
    local: Tensor = torch.tensordot(weight, maps.to(weight), 1)
    above = (local - local.mean((1, 2), keepdim=True)).clamp_min(0)
    return above / above.amax((1, 2), keepdim=True).clamp_min(1e-9)
