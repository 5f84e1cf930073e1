"""The concept layer: one linear model per concept, on its labelled images only.

Class labels and black-box outputs never enter its loss. That does not keep the classes out: a fine-tuned backbone's
features carry them, so a concept's score can say more about the class than its name does. The within-class AUC and the
baselines measure how much.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.labels import ABSENT, PRESENT
from mcbm.numerics.matmul import linear
from mcbm.settings.run import LayerSettings

SAMPLE = 8192  # training images that give the solver its axes, and show which concepts are twins

_TOLERANCE = 1e-3  # of the preconditioned gradient's norm


class Linear(NamedTuple):
    weight: Tensor  # (outputs, width)
    bias: Tensor  # (outputs,)

    def __call__(self, features: Tensor) -> Tensor:
        return linear(features, self.weight, self.bias)


class Axes:
    """The principal axes of a sample of features, (images, width). Along them, a solver needs few steps."""

    def __init__(self, sample: Tensor) -> None:
        self._mean = sample.mean(0)
        centred = (sample - self._mean).T.contiguous()
        scale = centred.square().mean().sqrt().clamp(min=1e-12)
        variances, axes = torch.linalg.eigh(linear(centred, centred).double() / (len(sample) * scale**2))
        self.variances, self._axes = variances.clamp(min=0).float(), (axes.float() / scale).T.contiguous()

    def turn(self, features: Tensor) -> Tensor:
        """Features, centred and with a mean variance of 1, along the axes."""
        return linear(features - self._mean, self._axes)

    def back(self, layer: Linear) -> Linear:
        """The layer that does for features what `layer` does for turned ones."""
        weight = layer.weight @ self._axes
        return Linear(weight, layer.bias - weight @ self._mean)


class LayerSolver:
    """Fits many models at once to the same turned features, (images, width), each with its own `weight_decays`."""

    def __init__(self, turned: Tensor, axes: Axes, iterations: int) -> None:
        self._inputs, self._variances, self._iterations = turned, axes.variances, iterations

    def fit(self, labels: Tensor, weight_decays: Tensor) -> Linear:
        """Minimise masked binary cross-entropy, with positives weighted by negatives/positives, plus an L2 penalty.

        `labels` is (images, models), ternary.
        """
        present, absent = ((labels == value).T.contiguous().float() for value in (PRESENT, ABSENT))
        importance = sum(part / (2 * part.sum(1, keepdim=True).clamp(min=1)) for part in (present, absent))

        def derivatives(logits: Tensor) -> tuple[Tensor, Tensor]:
            # Jaakkola and Jordan's parabola lies above the loss everywhere, so a step to its bottom cannot overshoot.
            half = logits.abs().clamp_(min=1e-3).mul_(0.5)
            return logits.sigmoid().sub_(present).mul_(importance), half.tanh().div_(half).mul_(importance).div_(4)

        return self._minimise(derivatives, weight_decays, curvature=1 / 4, line_steps=2)

    def fit_degrees(self, degrees: Tensor, weight_decays: Tensor) -> Linear:
        """Ridge regression on the annotator's probabilities, (images, models), which are NaN where it gave none.

        They say how near a miss was, and yes or no does not. The loss is scaled so that one penalty suits both fits.
        """
        degrees = degrees.T.contiguous()
        known = ~degrees.isnan()
        centred = (degrees - degrees.nanmean(1, keepdim=True)).nan_to_num()
        importance = known / known.sum(1, keepdim=True).clamp(min=1)
        targets = 4 * centred / (importance * centred.square()).sum(1, keepdim=True).sqrt().clamp(min=1e-6)
        importance /= 8
        return self._minimise(
            lambda logits: ((logits - targets).mul_(importance), importance),
            weight_decays,
            curvature=1 / 8,
            line_steps=1,
        )

    def _minimise(
        self,
        derivatives: Callable[[Tensor], tuple[Tensor, Tensor]],
        weight_decays: Tensor,
        *,
        curvature: float,
        line_steps: int,
    ) -> Linear:
        """Preconditioned conjugate gradients (Polak and Ribière), with the bias as the last coefficient.

        `derivatives` gives the loss's slope and curvature for (models, images) logits. The latter sums to about
        `curvature` over a model's images.
        """
        inputs, pad = self._inputs, torch.nn.functional.pad
        decay = pad(weight_decays[:, None].expand(-1, inputs.shape[1]), (0, 1))
        inverse = 1 / (curvature * pad(self._variances, (0, 1), value=1.0) + decay)
        solution, direction, before = decay.new_zeros(3, *decay.shape)
        logits, size_before = inputs.new_zeros(len(decay), len(inputs)), torch.ones_like(decay[:, :1])
        errors, bends = derivatives(logits)
        for _ in range(self._iterations):
            slope = torch.column_stack([linear(errors, inputs.T), errors.sum(1)]).addcmul_(decay, solution)
            pull = slope * inverse
            size = _dot(slope, pull)
            if size.max() < _TOLERANCE**2:
                break
            direction = ((size - _dot(before, pull)) / size_before).clamp_(min=0) * direction - pull
            before, size_before = slope, size.clamp(min=1e-20)
            change, held = linear(direction[:, :-1], inputs).add_(direction[:, -1:]), decay * direction
            for _ in range(line_steps):
                bend = _dot(bends * change, change) + _dot(held, direction)
                step = -(_dot(errors, change) + _dot(held, solution)) / bend.clamp(min=1e-20)
                solution.addcmul_(step, direction)
                errors, bends = derivatives(logits.addcmul_(step, change))
        return Linear(solution[:, :-1], solution[:, -1])


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(1, keepdim=True)


def fit_concepts(features: Tensor, labels: Tensor, settings: LayerSettings) -> Linear:
    """A layer from (images, width) features and ternary (images, concepts) labels, with no cross-validation."""
    axes, decays = Axes(features), features.new_full(labels.shape[1:], settings.weight_decay)
    return axes.back(LayerSolver(axes.turn(features), axes, settings.iterations).fit(labels, decays))


def presence_thresholds(logits: Tensor, labels: Tensor) -> Tensor:
    """Per concept, the logit above which as many labelled images lie as the annotator called present.

    Weighting the positives pushes logits up, so that at 0 a rare concept would be found far too often.
    """
    ordered = logits.masked_fill(labels < 0, -torch.inf).sort(0, descending=True).values
    last = (labels == PRESENT).sum(0, keepdim=True) - 1
    return (ordered.gather(0, last) + ordered.gather(0, last + 1))[0] / 2
