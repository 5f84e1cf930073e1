"""The concept layer: one logistic regression per concept, on its labelled images only.

Nothing here takes class labels or black-box outputs, so they cannot leak into the concepts.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.labels import ABSENT, PRESENT

_TOLERANCE = 1e-3  # of the preconditioned gradient's norm
_MAX_ITERATIONS = 400


class Linear(NamedTuple):
    weight: Tensor  # (outputs, width)
    bias: Tensor  # (outputs,)

    def __call__(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, self.weight.T)


def fit_concepts(features: Tensor, labels: Tensor, weight_decay: float) -> Linear:
    """Minimise masked binary cross-entropy, with positives weighted by negatives/positives, plus an L2 penalty.

    `features` is (images, width), and `labels` (images, concepts) is ternary. All concepts share one whitening of
    the features, after which accelerated gradient descent needs few steps.
    """
    present, absent = (labels == PRESENT).float(), (labels == ABSENT).float()
    importance = 0.5 * (present / present.sum(0).clamp(min=1) + absent / absent.sum(0).clamp(min=1))
    mean = features.mean(0)
    centred = features - mean
    scale = centred.square().mean().sqrt().clamp(min=1e-12)
    variances, axes = torch.linalg.eigh((centred.T @ centred).double() / (len(features) * scale**2))
    curvature = (variances.clamp(min=0) / 4 + weight_decay).float()
    basis = axes.float() / (scale * curvature.sqrt())
    inputs = torch.cat([centred @ basis, features.new_full((len(features), 1), 2.0)], dim=1)
    decay = torch.cat([weight_decay / curvature, curvature.new_zeros(1)])[:, None]

    def gradient(point: Tensor) -> Tensor:
        return inputs.T @ (inputs @ point).sigmoid_().sub_(present).mul_(importance) + decay * point

    solution = ahead = features.new_zeros(inputs.shape[1], labels.shape[1])
    step = 0.9 / _largest_curvature(inputs, importance, decay)
    run = torch.zeros_like(step)  # steps since each concept's momentum was last restarted
    for _ in range(_MAX_ITERATIONS):
        slope = gradient(ahead)
        if slope.norm(dim=0).max() < _TOLERANCE:
            break
        moved = ahead - step * slope
        run = (run + 1) * ((slope * (moved - solution)).sum(0) < 0)
        solution, ahead = moved, moved + run / (run + 3) * (moved - solution)
    weight = (basis @ ahead[:-1]).T
    return Linear(weight, 2 * ahead[-1] - weight @ mean)


def _largest_curvature(inputs: Tensor, importance: Tensor, decay: Tensor) -> Tensor:
    """The top eigenvalue of each concept's Hessian at zero, where it is largest, by power iteration."""
    direction = inputs.T @ importance + 1e-3
    for _ in range(10):
        direction = torch.nn.functional.normalize(direction, dim=0)
        direction = inputs.T @ (importance * (inputs @ direction)) / 4 + decay * direction
    return direction.norm(dim=0).clamp(min=1)


def presence_thresholds(logits: Tensor, labels: Tensor) -> Tensor:
    """Per concept, the logit above which as many labelled images lie as the annotator called present.

    Weighting the positives pushes logits up, so that at 0 a rare concept would be found far too often.
    """
    ordered = logits.masked_fill(labels < 0, -torch.inf).sort(0, descending=True).values
    last = (labels == PRESENT).sum(0, keepdim=True) - 1
    return (ordered.gather(0, last) + ordered.gather(0, last + 1))[0] / 2
