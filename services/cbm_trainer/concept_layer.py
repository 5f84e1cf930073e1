"""The concept layer: one linear model per concept, on its labelled images only.

Nothing here takes class labels or black-box outputs, so they cannot leak into the concepts.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from mcbm.artifacts.labels import ABSENT, PRESENT

_TOLERANCE = 2e-3  # of the preconditioned gradient's norm
_MAX_ITERATIONS = 400


class Linear(NamedTuple):
    weight: Tensor  # (outputs, width)
    bias: Tensor  # (outputs,)

    def __call__(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, self.weight.T)


class LayerSolver:
    """Fits concepts to the same features, (images, width), as often as cross-validation needs.

    The features are turned to their principal axes once, after which accelerated gradient descent needs few steps.
    """

    def __init__(self, features: Tensor) -> None:
        self._mean = features.mean(0)
        centred = features - self._mean
        scale = centred.square().mean().sqrt().clamp(min=1e-12)
        variances, axes = torch.linalg.eigh((centred.T @ centred).double() / (len(features) * scale**2))
        self._variances, self._axes = variances.clamp(min=0).float(), axes.float() / scale
        self._turned = centred @ self._axes

    def fit(self, labels: Tensor, weight_decay: float) -> Linear:
        """Minimise masked binary cross-entropy, with positives weighted by negatives/positives, plus an L2 penalty.

        `labels` is (images, concepts), ternary.
        """
        present, absent = (labels == PRESENT).float(), (labels == ABSENT).float()
        importance = 0.5 * (present / present.sum(0).clamp(min=1) + absent / absent.sum(0).clamp(min=1))
        return self._minimise(lambda logits: logits.sigmoid_().sub_(present), importance, weight_decay)

    def fit_degrees(self, degrees: Tensor, weight_decay: float) -> Linear:
        """Ridge regression on the annotator's probabilities, (images, concepts), which are NaN where it gave none.

        They say how near a miss was, and yes or no does not. The loss is scaled so that one penalty suits both fits.
        """
        known = ~degrees.isnan()
        centred = (degrees - degrees.nanmean(0)).nan_to_num()
        importance = known / known.sum(0).clamp(min=1)
        targets = 4 * centred / (importance * centred.square()).sum(0).sqrt().clamp(min=1e-6)
        return self._minimise(lambda logits: logits.sub_(targets).div_(8), importance, weight_decay)

    def _minimise(self, error: Callable[[Tensor], Tensor], importance: Tensor, weight_decay: float) -> Linear:
        """`error` turns logits into the loss's slope, and its own slope is at most 1/4."""
        stretch = (self._variances / 4 + weight_decay).rsqrt()
        inputs = pad(self._turned * stretch, (0, 1), value=2.0)
        decay = pad(weight_decay * stretch**2, (0, 1))[:, None]
        solution = ahead = inputs.new_zeros(inputs.shape[1], importance.shape[1])
        step = 0.9 / _largest_curvature(inputs, importance, decay)
        run = torch.zeros_like(step)  # steps since each concept's momentum was last restarted
        for _ in range(_MAX_ITERATIONS):
            slope = inputs.T @ error(inputs @ ahead).mul_(importance) + decay * ahead
            if slope.norm(dim=0).max() < _TOLERANCE:
                break
            moved = ahead - step * slope
            run = (run + 1) * ((slope * (moved - solution)).sum(0) < 0)
            solution, ahead = moved, moved + run / (run + 3) * (moved - solution)
        weight = (self._axes @ (stretch[:, None] * ahead[:-1])).T
        return Linear(weight, 2 * ahead[-1] - weight @ self._mean)


def fit_concepts(features: Tensor, labels: Tensor, weight_decay: float) -> Linear:
    return LayerSolver(features).fit(labels, weight_decay)


def _largest_curvature(inputs: Tensor, importance: Tensor, decay: Tensor) -> Tensor:
    """The top eigenvalue of each concept's Hessian at zero, where it is largest, by power iteration."""
    direction = inputs.T @ importance + 1e-3
    for _ in range(10):
        direction = torch.nn.functional.normalize(direction, dim=0)
        direction = inputs.T @ (importance * (inputs @ direction)) / 4 + decay * direction
    return direction.square().sum(0).sqrt().clamp(min=1)


def presence_thresholds(logits: Tensor, labels: Tensor) -> Tensor:
    """Per concept, the logit above which as many labelled images lie as the annotator called present.

    Weighting the positives pushes logits up, so that at 0 a rare concept would be found far too often.
    """
    ordered = logits.masked_fill(labels < 0, -torch.inf).sort(0, descending=True).values
    last = (labels == PRESENT).sum(0, keepdim=True) - 1
    return (ordered.gather(0, last) + ordered.gather(0, last + 1))[0] / 2
