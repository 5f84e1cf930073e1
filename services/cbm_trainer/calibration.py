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


def reliability(logits: Tensor, labels: Tensor) -> Tensor:
    """For each tenth of confidence that occurs: the share of images, their mean confidence and their accuracy."""
    confidence, predicted = logits.double().softmax(1).cpu().max(1)
    bins = (confidence * _BINS).long().clamp(max=_BINS - 1)
    counts = torch.bincount(bins)
    right = (predicted == labels.cpu()).double()
    table = [counts / len(bins), torch.bincount(bins, confidence) / counts, torch.bincount(bins, right) / counts]
    return torch.stack([column.double() for column in table], dim=1)[counts > 0]


def calibration_error(logits: Tensor, labels: Tensor) -> float:
    """The expected gap between confidence and accuracy (ECE)."""
    share, confidence, accuracy = reliability(logits, labels).T
    return float(share @ (confidence - accuracy).abs())
