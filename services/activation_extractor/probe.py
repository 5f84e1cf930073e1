"""A linear probe: the black box where the model has no head for the user's classes."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mcbm.softmax_regression import fit_softmax

_WEIGHT_DECAYS = (1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3)
_SHRINKAGE = 0.3  # of the mean variance, added in every direction


class Probe(NamedTuple):
    weight: Tensor  # (classes, width)
    bias: Tensor  # (classes,)


def fit_probe(features: Tensor, labels: Tensor, validation: Tensor, validation_labels: Tensor, classes: int) -> Probe:
    """Logistic regression on (images, width) features, with the L2 penalty that has the least validation loss."""
    mean, basis = features.mean(0), _whitening(features, labels, classes)
    inputs = (features - mean) @ basis
    coefficients = inputs.new_zeros(classes, inputs.shape[1] + 1)
    best, least = Probe(coefficients[:, :-1], coefficients[:, -1]), torch.inf
    for decay in _WEIGHT_DECAYS:
        coefficients = fit_softmax(inputs, labels, coefficients, decay, iterations=100).coefficients
        weight = coefficients[:, :-1] @ basis.T
        probe = Probe(weight, coefficients[:, -1] - weight @ mean)
        loss = float(cross_entropy(validation @ probe.weight.T + probe.bias, validation_labels))
        if loss >= least:
            break
        best, least = probe, loss
    return best


def _whitening(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(width, width). In this basis the penalty favours directions that are steady within a class.

    Those hold up on photos from another place or day, where pose and lighting do not.
    """
    sums = features.new_zeros(classes, features.shape[1]).index_add_(0, labels, features)
    spread = features - (sums / torch.bincount(labels, minlength=classes).clamp(min=1)[:, None])[labels]
    variances, axes = torch.linalg.eigh((spread.T @ spread).double() / len(features))
    least = 1e-3 * features.var(0).mean() + 1e-12  # for classes of one image, which have no spread
    whitening: Tensor = axes / (variances.clamp(min=0) + _SHRINKAGE * variances.mean() + least).sqrt()
    return whitening.float()
