"""Multinomial logistic regression with an elastic-net penalty."""

import torch

from mcbm.services.cbm_trainer.head.inputs import Array, as_penalty
from mcbm.services.cbm_trainer.head.problem import Head, Problem

__all__ = ["Head", "elastic_net"]


def elastic_net(
    scores: Array,
    labels: Array,
    lam: float,
    *,
    alpha: float = 0.99,
    classes: int | None = None,
    sample_weight: Array | None = None,
    penalty: Array | None = None,
    start: Head | None = None,
    tolerance: float | None = None,
    max_iterations: int = 5000,
) -> Head:
    """Minimise mean cross-entropy + λ(α‖W‖₁ + (1 − α)/2 ‖W‖²) over scores (N, K) and labels (N,)."""
    problem = Problem(scores, labels, classes, sample_weight)
    tolerance = tolerance or max(0.01 * lam, 1e-6)
    l1 = lam * alpha / problem.scale
    if penalty is not None:
        l1 = (l1 * as_penalty(penalty, problem.classes, problem.concepts).to(l1)).nan_to_num(nan=1e30, posinf=1e30)
    l1 = torch.nn.functional.pad(l1, (0, 1))
    l2 = torch.nn.functional.pad(lam * (1 - alpha) / problem.scale**2, (0, 1))
    point = ahead = problem.coefficients(start)
    step, run, iterations, residual = 1.0, 0, 0, float("inf")
    while iterations < max_iterations and residual > tolerance:
        iterations += 1
        loss, gradient = problem.evaluate(ahead)
        step *= 1.2
        while True:
            moved = ahead - step * gradient
            new = (moved - moved.clamp(-step * l1, step * l1)) / (1 + step * l2)
            new_loss, new_gradient = problem.evaluate(new)
            change = new - ahead
            if ((new_gradient - gradient) * change).sum() * step <= change.square().sum():
                break
            step /= 2
        slope = new_gradient + l2 * new
        residual = float((slope + torch.where(new == 0, -slope.clamp(-l1, l1), l1 * new.sign())).abs().max())
        run = 0 if (change * (new - point)).sum() < 0 else run + 1
        point, ahead, loss = new, new + run / (run + 3) * (new - point), new_loss
    objective = loss + float((l1 * point.abs() + l2 / 2 * point.square()).sum())
    return Head(*problem.weight_and_bias(point), lam, objective, residual, iterations, residual <= tolerance)
