"""The head's training data, and the mean cross-entropy over them with its derivatives."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from mcbm.errors import InputError
from mcbm.services.cbm_trainer.head.inputs import Array, as_labels, as_scores, as_shares

CHUNK_ELEMENTS = 2**22
# Smaller probabilities change nothing, and their products would be denormal numbers, which are very slow.
LOWEST_LOG_PROBABILITY = -40.0


@dataclass(frozen=True)
class Head:
    """A solved head: `logits = scores @ weight.T + bias`, with weight (classes, concepts) and bias (classes,).

    `residual` is the largest violation of the optimality (KKT) conditions, measured on z-normalised scores so that
    their unit does not matter. `converged` says whether the solver met its tolerance.
    """

    weight: Tensor
    bias: Tensor
    lam: float
    objective: float
    residual: float
    iterations: int
    converged: bool


class Problem:
    """Checked scores (images, concepts) and labels (images,).

    Solvers work on *coefficients* (classes, concepts + 1): the weights of the z-normalised scores, then the bias.
    """

    def __init__(self, scores: Array, labels: Array, classes: int | None = None, sample_weight: Array | None = None):
        self.scores = as_scores(scores)
        images, self.concepts = self.scores.shape
        self.labels = as_labels(labels, images, classes).to(self.scores.device)
        self.classes = int(self.labels.max()) + 1 if classes is None else classes
        self.shares = as_shares(sample_weight, images).to(self.scores)
        self.prior = self.scores.new_zeros(self.classes).index_add_(0, self.labels, self.shares)
        if self.prior.count_nonzero() < 2:
            raise InputError(
                "All images are of one class, so there is nothing to tell apart. Pass two or more classes."
            )
        self.mean = self.scores.mean(0)
        spread = self.scores.std(0)
        self.scale = spread.where(spread > 0, 1.0)
        self.rows = max(1, CHUNK_ELEMENTS // max(self.classes, self.concepts))
        self._kept = list(self._standardise()) if images <= 16 * self.rows else None

    def _standardise(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        for scores, labels, shares in zip(
            *(t.split(self.rows) for t in (self.scores, self.labels, self.shares)), strict=True
        ):
            yield torch.nn.functional.pad((scores - self.mean) / self.scale, (0, 1), value=1.0), labels[None], shares

    def evaluate(self, coefficients: Tensor) -> tuple[float, Tensor]:
        """The mean cross-entropy and its gradient."""
        loss, gradient = 0.0, torch.zeros_like(coefficients)
        for design, labels, shares in self._kept or self._standardise():
            logs = (coefficients @ design.T).log_softmax(0)
            loss -= float(logs.gather(0, labels)[0].double() @ shares.double())
            errors = logs.clamp_(min=LOWEST_LOG_PROBABILITY).exp_().mul_(shares).scatter_add_(0, labels, -shares[None])
            gradient.addmm_(errors, design)
        return loss, gradient

    def coefficients(self, head: Head | None) -> Tensor:
        """The coefficients of `head`, or of the best head without weights."""
        if head is None:
            return torch.nn.functional.pad(self.prior.clamp(min=1e-12).log()[:, None], (self.concepts, 0))
        weight, bias = head.weight.to(self.scores), head.bias.to(self.scores)
        return torch.column_stack([weight * self.scale, bias + weight @ self.mean])

    def weight_and_bias(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        weight = coefficients[:, :-1] / self.scale
        return weight, coefficients[:, -1] - weight @ self.mean

    def largest_lam(self, alpha: float) -> float:
        """The smallest λ at which every weight is zero."""
        _, gradient = self.evaluate(self.coefficients(None))
        return float((gradient[:, :-1] * self.scale).abs().max()) / max(alpha, 1e-3)
