"""A linear probe: the black box where the model has no head for the user's classes."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

_WEIGHT_DECAYS = (1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4)  # for features scaled to unit variance


class Probe(NamedTuple):
    weight: Tensor  # (classes, width)
    bias: Tensor  # (classes,)


def fit_probe(features: Tensor, labels: Tensor, validation: Tensor, validation_labels: Tensor, classes: int) -> Probe:
    """Logistic regression on (images, width) features, with the L2 penalty that has the least validation loss."""
    mean, std = features.mean(0), features.std(0)
    std = std + 0.1 * std.mean() + 1e-12  # or a feature that is nearly constant would be blown up into noise
    inputs = (features - mean) / std
    weight = inputs.new_zeros(classes, inputs.shape[1])
    bias = inputs.new_zeros(classes)
    best, least = Probe(weight, bias), torch.inf
    for decay in _WEIGHT_DECAYS:
        _solve(inputs, labels, weight, bias, decay)
        probe = Probe(weight / std, bias - (weight / std) @ mean)
        loss = float(cross_entropy(validation @ probe.weight.T + probe.bias, validation_labels))
        if loss >= least:
            break
        best, least = probe, loss
    return best


def _solve(inputs: Tensor, labels: Tensor, weight: Tensor, bias: Tensor, decay: float) -> None:
    """Move `weight` and `bias` to the optimum, in place."""

    def objective() -> Tensor:
        log_odds = torch.addmm(bias, inputs, weight.T).log_softmax(1)
        loss = decay / 2 * weight.square().sum() - log_odds.gather(1, labels[:, None]).mean()
        error = log_odds.clamp_(min=-30).exp_()  # denormal numbers are slow
        error[torch.arange(len(labels)), labels] -= 1
        weight.grad = torch.addmm(weight, error.T, inputs, beta=decay, alpha=1 / len(labels))
        bias.grad = error.mean(0)
        return loss

    optimiser = torch.optim.LBFGS(
        [weight, bias], max_iter=100, history_size=10, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )
    optimiser.step(objective)
