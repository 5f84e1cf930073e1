"""Make probabilities mean what they say."""

import torch
from torch import Tensor

_BINS = 10


def fit_scale(logits: Tensor, targets: Tensor) -> float:
    """The factor on (images, classes) logits with the least cross-entropy against target probabilities.

    The loss is convex in the factor, so its slope is bisected.
    """
    low, high = 1 / 32, 32.0
    for _ in range(24):
        middle = (low * high) ** 0.5
        slope = (((middle * logits).softmax(1) - targets) * logits).sum()
        low, high = (low, middle) if slope > 0 else (middle, high)
    return float((low * high) ** 0.5)


def reliability(confidence: Tensor, right: Tensor) -> Tensor:
    """For each tenth of confidence that occurs: the share of images, their mean confidence and their accuracy."""
    bins = (confidence * _BINS).long().clamp(max=_BINS - 1)
    counts = torch.bincount(bins)
    means = [torch.bincount(bins, values.double()) / counts for values in (confidence, right)]
    return torch.stack([counts.double() / len(bins), *means], dim=1)[counts > 0]


def calibration_error(table: Tensor) -> float:
    """The expected gap between confidence and accuracy (ECE), from the table that `reliability` gives."""
    share, confidence, accuracy = table.T
    return float(share @ (confidence - accuracy).abs())
