"""The head's training data and its penalty, in the terms that the solver works in.

*Coefficients* (classes, concepts + 1) are the weights of the z-normalised scores, followed by the bias. The penalty
is rescaled to match, so the optimum is that of the scores as given.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from mcbm.errors import InputError
from mcbm.numerics.matmul import linear
from mcbm.numerics.sparse_linear import as_design, chunk_images
from mcbm.services.cbm_trainer.head.inputs import Array, as_finite, as_labels, as_penalty, as_scores, as_shares

KEPT_BYTES = 2**30  # chunks beyond this are normalised again on every pass
HELD = 1e30  # the L1 factor of a weight held at zero: finite, so that its product with 0 is 0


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


class Chunk(NamedTuple):
    design: Tensor  # (concepts + 1, images): z-normalised scores, then a row of ones
    labels: Tensor  # (1, images)
    shares: Tensor  # (1, images)


class Penalty(NamedTuple):
    """`Σ l1 |c| + l2 c² / 2` over coefficients c. Both factors have the coefficients' shape."""

    l1: Tensor
    l2: Tensor

    def value(self, coefficients: Tensor) -> float:
        size = coefficients.abs()
        return float((torch.addcmul(self.l1, self.l2, size, value=0.5) * size).sum(dtype=torch.float64))

    def violation(self, coefficients: Tensor, gradient: Tensor) -> Tensor:
        """The objective's smallest subgradient, given the loss's gradient. It is zero at the optimum alone."""
        smooth = torch.addcmul(gradient, self.l2, coefficients)
        return smooth + torch.where(coefficients == 0, -smooth.clamp(-self.l1, self.l1), self.l1 * coefficients.sign())


class Problem:
    """Checked scores (images, concepts) and labels (images,), which serve every λ."""

    def __init__(self, scores: Array, labels: Array, classes: int | None = None, sample_weight: Array | None = None):
        self.scores = as_scores(scores)
        images, self.concepts = self.scores.shape
        labels, shares = as_labels(labels, images, classes).cpu(), as_shares(sample_weight, images).cpu()
        self.prior = labels.bincount(shares, minlength=classes or 0).to(self.scores)
        if self.prior.count_nonzero() < 2:
            raise InputError("All images are of one class, so there is nothing to tell apart. Pass two or more.")
        self.classes = len(self.prior)
        self.labels, self.shares = labels.to(self.scores.device), shares.to(self.scores)
        spread, self.mean = torch.std_mean(self.scores, dim=0)
        self.scale = spread.where(spread > 1e-12, 1.0)

        self._rows = chunk_images(self.scores, self.classes)
        kept_rows = KEPT_BYTES // ((self.concepts + 1) * self.scores.element_size())
        self._kept = [self._chunk(first) for first in range(0, min(images, kept_rows), self._rows)]

    def chunks(self) -> Iterator[Chunk]:
        yield from self._kept
        yield from map(self._chunk, range(len(self._kept) * self._rows, len(self.scores), self._rows))

    def _chunk(self, first: int) -> Chunk:
        rows = slice(first, first + self._rows)
        design = as_design((self.scores[rows] - self.mean) / self.scale)
        return Chunk(design, self.labels[None, rows], self.shares[None, rows])

    def penalty(self, lam: float, alpha: float, factors: Array | None = None) -> Penalty:
        """The elastic net, with optional `factors` (classes, concepts) on its L1 term. The bias is free."""
        if not 0 <= lam < math.inf:
            raise InputError(f"`lam` is {lam}. Pass a finite number of 0 or more, such as 0.005.")
        if not 0 <= alpha <= 1:
            raise InputError(f"`alpha` is {alpha}. Pass the L1 term's share, from 0 to 1, such as 0.99.")
        l1, l2 = lam * alpha / self.scale, lam * (1 - alpha) / self.scale**2
        if factors is not None:
            factors = as_penalty(factors, self.classes, self.concepts).to(l1)
            l1 = (l1 * factors).masked_fill_(factors.isinf(), HELD)
        return Penalty(*(pad(factor.clamp(max=HELD), (0, 1)).expand(self.classes, -1) for factor in (l1, l2)))

    def largest_lam(self, alpha: float) -> float:
        """The smallest λ at which every weight is zero. No λ does that for a pure ridge, which gets a large one."""
        sums = self.scores.new_zeros(self.classes, self.concepts + 1)
        for design, labels, shares in self.chunks():
            members = shares.new_zeros(self.classes, shares.shape[1]).scatter_(0, labels, shares)
            sums += linear(members, design)
        gradient = self.prior[:, None] * sums.sum(0) - sums
        return float((gradient[:, :-1] * self.scale).abs().max()) / max(alpha, 1e-3)

    def coefficients(self, head: Head | None) -> Tensor:
        """The coefficients of `head`, or of the best head that has no weights."""
        if head is None:
            return pad(self.prior.clamp(min=1e-12).log()[:, None], (self.concepts, 0))
        weight = as_finite("start.weight", head.weight, classes=self.classes, concepts=self.concepts)
        return self.normalised(weight, as_finite("start.bias", head.bias, classes=self.classes))

    def normalised(self, weight: Tensor, bias: Tensor) -> Tensor:
        """The coefficients of a weight (classes, concepts) and bias (classes,) for the scores as given."""
        weight, bias = weight.to(self.scores), bias.to(self.scores)
        return torch.column_stack([weight * self.scale, bias + weight @ self.mean])

    def weight_and_bias(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """The head for the scores as given. A shift of all biases changes nothing, so theirs is fixed at mean 0."""
        weight = coefficients[:, :-1] / self.scale
        bias = coefficients[:, -1] - weight @ self.mean
        return weight, bias - bias[self.prior > 0].mean()
