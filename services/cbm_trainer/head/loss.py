"""The mean cross-entropy and its derivatives, at a cost that follows the number of coefficients in play."""

import warnings

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from mcbm.services.cbm_trainer.head.problem import Problem

# Smaller probabilities change nothing, and their products would be denormal numbers, which are very slow.
LOWEST_LOG_PROBABILITY = -40.0
LOG2_E = 1.4426950408889634
SPARSE_DENSITY = 0.3  # above this share of the coefficients, a dense product is faster


class WorkingSet:
    """The coefficients that may move: those in `mask` (classes, concepts + 1), which holds every bias.

    Their *values* are one vector, class by class, with each class's bias last. All other coefficients are zero.
    """

    def __init__(self, problem: Problem, mask: Tensor):
        self.problem, self.shape = problem, mask.shape
        self.rows, self.columns = mask.nonzero(as_tuple=True)
        self.positions = self.rows * mask.shape[1] + self.columns
        self.offsets = pad(mask.sum(1).cumsum(0), (1, 0))
        self.biases = self.offsets[1:] - 1
        self._pattern: Tensor | None = None
        if mask.is_cpu and len(self.rows) < SPARSE_DENSITY * mask.numel():
            with warnings.catch_warnings(action="ignore"):  # torch announces that sparse tensors are in beta
                zeros = problem.scores.new_zeros(len(self.rows))
                self._pattern = torch.sparse_csr_tensor(
                    self.offsets, self.columns, zeros, mask.shape, check_invariants=False
                )

    def gather(self, dense: Tensor) -> Tensor:
        """Values (..., size) from coefficients (..., classes, concepts + 1)."""
        return dense.flatten(-2).index_select(-1, self.positions)

    def scatter(self, values: Tensor) -> Tensor:
        """Coefficients (..., classes, concepts + 1) from values (..., size)."""
        dense = values.new_zeros(*values.shape[:-1], self.shape.numel())
        return dense.index_copy_(-1, self.positions, values).view(*values.shape[:-1], *self.shape)

    def per_class(self, values: Tensor, reduction: str) -> Tensor:
        """The "sum" or "max" (classes,) of each class's values."""
        return torch.segment_reduce(values, reduction, offsets=self.offsets, unsafe=True)

    def loss(self, values: Tensor, *, everywhere: bool = False) -> tuple[float, Tensor]:
        """The loss, and its gradient for the values or, with `everywhere`, for all coefficients."""
        dense = everywhere or self._pattern is None
        weights = self._weights(values)
        loss = values.new_zeros((), dtype=torch.float64)
        gradient = values.new_zeros(self.shape if dense else len(values))
        for design, labels, shares in self.problem.chunks():
            logs = self._log_probabilities(weights, design)
            loss -= (logs.gather(0, labels) * shares).sum(dtype=torch.float64)
            errors = _exp_(logs).mul_(shares).scatter_add_(0, labels, -shares)
            self._accumulate(gradient, errors, design)
        return float(loss), self.gather(gradient) if dense and not everywhere else gradient

    def curvature(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Two parts (size,) of the loss's Hessian: each value against its class's bias, and against itself."""
        weights = self._weights(values)
        sums = values.new_zeros(2, *(self.shape if self._pattern is None else values.shape))
        for design, _, shares in self.problem.chunks():
            probabilities = _exp_(self._log_probabilities(weights, design))
            variances = (1 - probabilities).mul_(probabilities).mul_(shares)
            self._accumulate(sums[0], variances, design)
            self._accumulate(sums[1], variances, design.square())
        with_bias, with_itself = self.gather(sums) if self._pattern is None else sums
        return with_bias, with_itself

    def _weights(self, values: Tensor) -> Tensor:
        return self.scatter(values) if self._pattern is None else values

    def _log_probabilities(self, weights: Tensor, design: Tensor) -> Tensor:
        if self._pattern is None:
            return (weights @ design).log_softmax(0)
        logits = embedding_bag(self.columns, design, self.offsets[:-1], mode="sum", per_sample_weights=weights)
        return logits.log_softmax(0)

    def _accumulate(self, total: Tensor, factors: Tensor, design: Tensor) -> None:
        """Add `factors @ design.T` to `total`, which holds either all coefficients or the values."""
        if total.ndim == 2:
            total.addmm_(factors, design.T)
        else:
            total += torch.sparse.sampled_addmm(self._pattern, factors, design.T).values()


def _exp_(logs: Tensor) -> Tensor:
    # On CPUs that MKL does not favour, torch's exp2 is several times faster than its exp.
    return logs.clamp_(min=LOWEST_LOG_PROBABILITY).mul_(LOG2_E).exp2_()
