"""A linear probe: the black box where the model has no head for the user's classes."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mcbm.softmax_regression import fit_softmax

_WEIGHT_DECAYS = (1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4)  # for features scaled to unit variance


class Probe(NamedTuple):
    weight: Tensor  # (classes, width)
    bias: Tensor  # (classes,)


def fit_probe(features: Tensor, labels: Tensor, validation: Tensor, validation_labels: Tensor, classes: int) -> Probe:
    """Logistic regression on (images, width) features, with the L2 penalty that has the least validation loss."""
    mean, std = features.mean(0), features.std(0)
    std = std + 0.1 * std.mean() + 1e-12  # or a feature that is nearly constant would be blown up into noise
    inputs = (features - mean) / std
    coefficients = inputs.new_zeros(classes, inputs.shape[1] + 1)
    best, least = Probe(coefficients[:, :-1], coefficients[:, -1]), torch.inf
    for decay in _WEIGHT_DECAYS:
        coefficients = fit_softmax(inputs, labels, coefficients, decay, iterations=100).coefficients
        weight = coefficients[:, :-1] / std
        probe = Probe(weight, coefficients[:, -1] - weight @ mean)
        loss = float(cross_entropy(validation @ probe.weight.T + probe.bias, validation_labels))
        if loss >= least:
            break
        best, least = probe, loss
    return best
