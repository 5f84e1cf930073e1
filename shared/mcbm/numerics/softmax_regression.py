"""Multinomial logistic regression with an L2 penalty, for the linear probe and for the distilled head.

*Coefficients* are (classes, width + 1): the weights, then the bias.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.numerics.sparse_linear import Support, as_design, chunk_images, exp_


class Fitted(NamedTuple):
    coefficients: Tensor
    objective: float
    residual: float  # the largest gradient among the coefficients that were free to move


class SoftmaxRegression:
    """`parts` are inputs (images, width), each with probabilities (images, classes) or class indices (images,)."""

    def __init__(self, parts: Iterable[tuple[Tensor, Tensor]], classes: int) -> None:
        self._chunks = [
            (as_design(some), wanted.reshape(len(some), -1).T.contiguous())
            for inputs, targets in parts
            for some, wanted in zip(*(x.split(chunk_images(inputs, classes)) for x in (inputs, targets)), strict=True)
        ]
        self._images = sum(design.shape[1] for design, _ in self._chunks)

    def probabilities(self, coefficients: Tensor) -> Tensor:
        """(classes, images)."""
        support = Support(coefficients != 0, coefficients.dtype)
        weights = support.weights(support.gather(coefficients))
        return torch.cat([exp_(support.log_probabilities(weights, design)) for design, _ in self._chunks], 1)

    def slope(self, coefficients: Tensor, decay: float, among: Tensor) -> Tensor:
        """The objective's gradient where the mask `among`, which must hold every non-zero coefficient, is set."""
        support = Support(among, coefficients.dtype)
        return support.scatter(self._objective(support, support.gather(coefficients), decay)[1])

    def fit(self, start: Tensor, decay: float, iterations: int, free: Tensor | None = None) -> Fitted:
        """Improve the coefficients `start` by L-BFGS. Where `free` is given, those that it does not mark are zero."""
        support = Support(torch.ones_like(start, dtype=torch.bool) if free is None else free, start.dtype)
        values = support.gather(start)

        def objective() -> Tensor:
            loss, values.grad = self._objective(support, values, decay)
            return loss

        torch.optim.LBFGS(
            [values], max_iter=iterations, history_size=10, tolerance_change=1e-7, line_search_fn="strong_wolfe"
        ).step(objective)
        loss, gradient = self._objective(support, values, decay)
        return Fitted(support.scatter(values), float(loss), float(gradient.abs().max()))

    def _objective(self, support: Support, values: Tensor, decay: float) -> tuple[Tensor, Tensor]:
        weights = support.weights(values)
        loss, gradient = values.new_zeros((), dtype=torch.float64), torch.zeros_like(weights)
        for design, wanted in self._chunks:
            logs = support.log_probabilities(weights, design)
            if wanted.is_floating_point():
                loss -= logs.flatten() @ wanted.flatten()
                errors = exp_(logs).sub_(wanted)
            else:
                loss -= logs.gather(0, wanted).sum()
                errors = exp_(logs).scatter_add_(0, wanted, logs.new_full(wanted.shape, -1))
            support.accumulate(gradient, errors, design)
        penalised = decay * values * (support.columns < support.shape[1] - 1)
        gradient = gradient if support.sparse else support.gather(gradient)
        return loss / self._images + penalised @ values / 2, gradient / self._images + penalised
