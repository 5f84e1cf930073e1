"""The mean cross-entropy and its derivatives, on a working set."""

import torch
from torch import Tensor

from mcbm.numerics.sparse_linear import Support, exp_
from mcbm.services.cbm_trainer.head.problem import Problem


class WorkingSet(Support):
    """The coefficients that may move. `mask` holds every bias, so each class's values end with it."""

    def __init__(self, problem: Problem, mask: Tensor):
        super().__init__(mask, problem.scores.dtype)
        self.problem, self.biases = problem, self.offsets[1:] - 1

    def per_class(self, values: Tensor, reduction: str) -> Tensor:
        """The "sum" or "max" (classes,) of each class's values."""
        return torch.segment_reduce(values, reduction, offsets=self.offsets, unsafe=True)

    def loss(self, values: Tensor, *, everywhere: bool = False) -> tuple[float, Tensor]:
        """The loss, and its gradient for the values or, with `everywhere`, for all coefficients."""
        dense = everywhere or not self.sparse
        weights = self.weights(values)
        loss = values.new_zeros((), dtype=torch.float64)
        gradient = values.new_zeros(self.shape if dense else len(values))
        for design, labels, shares in self.problem.chunks():
            logs = self.log_probabilities(weights, design)
            loss -= (logs.gather(0, labels) * shares).sum(dtype=torch.float64)
            errors = exp_(logs).mul_(shares).scatter_add_(0, labels, -shares)
            self.accumulate(gradient, errors, design)
        return float(loss), self.gather(gradient) if dense and not everywhere else gradient

    def curvature(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Two parts (size,) of the loss's Hessian: each value against its class's bias, and against itself."""
        weights = self.weights(values)
        sums = values.new_zeros(2, *weights.shape)
        for design, _, shares in self.problem.chunks():
            probabilities = exp_(self.log_probabilities(weights, design))
            variances = (1 - probabilities).mul_(probabilities).mul_(shares)
            self.accumulate(sums[0], variances, design)
            self.accumulate(sums[1], variances, design.square())
        with_bias, with_itself = sums if self.sparse else self.gather(sums)
        return with_bias, with_itself
