"""Multinomial logistic regression with an L2 penalty, for the linear probe and for the distilled head."""

from typing import NamedTuple

import torch
from torch import Tensor


class Fitted(NamedTuple):
    coefficients: Tensor  # (classes, inputs + 1): weights, then the bias
    objective: float
    residual: float  # the largest gradient among the coefficients that were free to move


def logits_of(inputs: Tensor, coefficients: Tensor) -> Tensor:
    return torch.addmm(coefficients[:, -1], inputs, coefficients[:, :-1].T)


def gradient_of(inputs: Tensor, targets: Tensor, coefficients: Tensor, decay: float) -> tuple[Tensor, Tensor]:
    """The objective and its gradient. `targets` is probabilities (images, classes), or class indices (images,)."""
    weight = coefficients[:, :-1]
    loss, gradient = coefficients.new_zeros(()), torch.zeros_like(coefficients)
    for part, wanted in zip(inputs.split(8192), targets.split(8192), strict=True):
        wanted = wanted if wanted.dim() == 2 else torch.nn.functional.one_hot(wanted, len(weight)).to(part)
        log_odds = logits_of(part, coefficients).log_softmax(1)
        loss -= log_odds.flatten() @ wanted.flatten()
        error = log_odds.clamp_(min=-30).exp_().sub_(wanted)  # the clamp keeps out denormal numbers, which are slow
        gradient += torch.column_stack([error.T @ part, error.sum(0)])
    gradient /= len(inputs)
    gradient[:, :-1] += decay * weight
    return loss / len(inputs) + decay / 2 * weight.square().sum(), gradient


def fit_softmax(
    inputs: Tensor, targets: Tensor, start: Tensor, decay: float, iterations: int, free: Tensor | None = None
) -> Fitted:
    """Improve the coefficients `start` by L-BFGS. Where `free` is given, only those that it marks move."""
    places = (torch.ones_like(start, dtype=torch.bool) if free is None else free).flatten().nonzero()[:, 0]
    coefficients = start.clone(memory_format=torch.contiguous_format)
    values = coefficients.view(-1)[places]

    def objective() -> Tensor:
        coefficients.view(-1)[places] = values
        loss, gradient = gradient_of(inputs, targets, coefficients, decay)
        values.grad = gradient.view(-1)[places]
        return loss

    torch.optim.LBFGS(
        [values], max_iter=iterations, history_size=10, tolerance_change=1e-7, line_search_fn="strong_wolfe"
    ).step(objective)
    loss = objective()
    assert values.grad is not None
    return Fitted(coefficients, float(loss), float(values.grad.abs().max()))
