"""A linear probe: the black box where the model has no head for the user's classes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mcbm.numerics.matmul import linear
from mcbm.numerics.softmax_regression import SoftmaxRegression

_WEIGHT_DECAYS = (1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3)
_SHRINKAGE = 0.3  # of the mean variance, added in every direction
_AT_ONCE = 8192  # images, so that the whitened features are the only copy


class Probe(NamedTuple):
    weight: Tensor  # (classes, width)
    bias: Tensor  # (classes,)


def fit_probe(
    features: Tensor,
    labels: Tensor,
    validation: Tensor,
    validation_labels: Tensor,
    classes: int,
    decays: Sequence[float] = _WEIGHT_DECAYS,
    iterations: int = 100,
) -> Probe:
    """Logistic regression on (images, width) features, with the L2 penalty that has the least validation loss."""
    mean, basis = features.mean(0), _whitening(features, labels, classes)
    whitened = (linear(part - mean, basis) for part in features.split(_AT_ONCE))
    regression = SoftmaxRegression(zip(whitened, labels.split(_AT_ONCE), strict=True), classes)
    coefficients = features.new_zeros(classes, len(basis) + 1)
    best, least = Probe(coefficients[:, :-1], coefficients[:, -1]), torch.inf
    for decay in decays:
        coefficients = regression.fit(coefficients, decay, iterations).coefficients
        weight = coefficients[:, :-1] @ basis
        probe = Probe(weight, coefficients[:, -1] - weight @ mean)
        loss = float(cross_entropy(linear(validation, *probe), validation_labels))
        if loss >= least:
            break
        best, least = probe, loss
    return best


def _whitening(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(width, width), an axis a row. In this basis the penalty favours directions that are steady within a class.

    Those hold up on photos from another place or day, where pose and lighting do not.
    """
    sums = features.new_zeros(classes, features.shape[1]).index_add_(0, labels, features)
    means = sums / torch.bincount(labels, minlength=classes).clamp(min=1)[:, None]
    scatter = features.new_zeros(features.shape[1], features.shape[1], dtype=torch.float64)
    for part, own in zip(features.split(_AT_ONCE), labels.split(_AT_ONCE), strict=True):
        spread = (part - means[own]).T.contiguous()
        scatter += linear(spread, spread)
    variances, axes = torch.linalg.eigh(scatter / len(features))
    least = 1e-3 * features.var(0).mean() + 1e-12  # for classes of one image, which have no spread
    whitening: Tensor = axes / (variances.clamp(min=0) + _SHRINKAGE * variances.mean() + least).sqrt()
    return whitening.float().T.contiguous()
