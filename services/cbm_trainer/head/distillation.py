"""A sparse head that imitates the black box, found by pruning a dense one.

The elastic net's L1 term shrinks the weights that it keeps, and avoids concepts that only help together. Here the
weights that matter least go first, by the curvature of the loss (Hassibi and Stork's optimal brain surgeon), and the
rest are refitted freely. At each target, a few are swapped for better ones.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from mcbm.progress import Progress
from mcbm.services.cbm_trainer.head.ncc import ncc
from mcbm.services.cbm_trainer.head.path import ACTIVITY, Choice
from mcbm.services.cbm_trainer.head.problem import Head
from mcbm.softmax_regression import fit_softmax, gradient_of, logits_of

_RIDGE = 3e-4
_CANDIDATES = 160  # concepts per class, so that the curvature takes classes × 160² numbers
_SWAP_ROUNDS, _SWAPS = 3, 3
_TOLERANCE = 1e-3


def distilled_heads(
    scores: Tensor,
    teacher: Tensor,
    validation_scores: Tensor,
    validation_labels: Tensor,
    targets: Sequence[float],
    *,
    tau: float,
    progress: Progress,
) -> list[Choice]:
    """One head per target, at or just under that NCC on validation data.

    `scores` is (images, concepts), and `teacher` the black box's probabilities for them, (images, classes).
    """
    surgeon = _Surgeon(scores, teacher, validation_scores, tau)
    choices = {}
    for done, target in enumerate(sorted(targets, reverse=True)):
        progress.update(ACTIVITY, done, len(targets))
        if surgeon.prune_to(target):
            for _ in range(_SWAP_ROUNDS if target == min(targets) else 1):
                surgeon.grow()
                surgeon.prune_to(target)
        head = surgeon.finish(target)
        right = (validation_scores @ head.weight.T + head.bias).argmax(1) == validation_labels
        choices[target] = Choice(target, head, surgeon.ncc(), int(right.sum()) / len(right))
    progress.update(ACTIVITY, len(targets), len(targets))
    return [choices[target] for target in targets]


class _Surgeon:
    """Each class has its own candidates, `columns` (classes, candidates + 1), of which the bias is the last."""

    def __init__(self, scores: Tensor, teacher: Tensor, validation: Tensor, tau: float) -> None:
        self.mean = scores.mean(0)
        self.inputs, self.teacher, self.validation, self.tau = scores - self.mean, teacher, validation, tau
        classes, concepts = teacher.shape[1], scores.shape[1]
        self.fitted = fit_softmax(self.inputs, teacher, scores.new_zeros(classes, concepts + 1), _RIDGE, 60)
        self.coefficients, self.iterations = self.fitted.coefficients, 60
        strongest = (self.coefficients[:, :-1].abs() * self.inputs.std(0)).topk(min(_CANDIDATES, concepts)).indices
        self.columns = pad(strongest, (0, 1), value=concepts)
        self.kept = torch.ones_like(self.columns, dtype=torch.bool)
        # A concept that often scores 0 adds less to NCC.
        self.cost = pad((scores != 0).float().mean(0).clamp(min=0.01), (0, 1), value=1.0)[self.columns]
        self._refit(10)

    def ncc(self) -> float:
        return ncc(self.validation, self.coefficients[:, :-1], self.tau)

    def prune_to(self, target: float) -> bool:
        """Returns whether anything had to go."""
        pruned = False
        while (count := self.ncc()) > target:
            self._remove(max(1, int(min(0.25, 0.8 * (1 - target / count)) * int(self.kept[:, :-1].sum()))))
            self._refit(8)
            pruned = True
        return pruned

    def finish(self, target: float) -> Head:
        self._refit(60)
        while self.prune_to(target):
            self._refit(60)
        weight, fitted = self.coefficients[:, :-1], self.fitted
        bias = self.coefficients[:, -1] - weight @ self.mean
        converged = fitted.residual < _TOLERANCE
        return Head(weight, bias - bias.mean(), _RIDGE, fitted.objective, fitted.residual, self.iterations, converged)

    def grow(self) -> None:
        """Give each class the few concepts that would lower the loss most."""
        hessian = self._hessian()
        slope = gradient_of(self.inputs, self.teacher, self.coefficients, _RIDGE)[1].gather(1, self.columns)
        for _ in range(_SWAPS):
            reach = hessian @ self._inverse(hessian)
            unexplained = hessian.diagonal(dim1=1, dim2=2) - (reach * hessian).sum(2)
            gain = (slope - (reach @ slope[..., None])[..., 0]).square() / unexplained.clamp(min=_RIDGE) / self.cost
            self.kept.scatter_(1, gain.masked_fill(self.kept, -1).argmax(1, keepdim=True), True)
        self._refit(15)

    def _remove(self, count: int) -> None:
        """Zero the `count` weights that the loss misses least, and move the others to make up for each."""
        inverse, values = self._inverse(self._hessian()), self.coefficients.gather(1, self.columns)
        while count > 0:
            loss = (values.square() / inverse.diagonal(dim1=1, dim2=2).clamp(min=1e-12) / self.cost)[:, :-1]
            least, places = loss.masked_fill(~self.kept[:, :-1], torch.inf).min(1)
            # The thinnest classes are spared for as long as possible: a class with no concept explains nothing.
            sizes = self.kept[:, :-1].sum(1)
            least = least.masked_fill(sizes < min(3, int(sizes.max())), torch.inf)
            classes = least.argsort()[: min(count, max(1, len(least) // 3), int(least.isfinite().sum()))]
            if not len(classes):
                break
            places = places[classes]
            column = inverse[classes, :, places]
            scaled = column / inverse[classes, places, places][:, None].clamp(min=1e-12)
            values[classes] -= values[classes, places][:, None] * scaled
            inverse[classes] -= column[:, :, None] * scaled[:, None]
            self.kept[classes, places] = False
            count -= len(classes)
        self.coefficients = self.coefficients.scatter(1, self.columns, values)

    def _refit(self, iterations: int) -> None:
        free = torch.zeros_like(self.coefficients, dtype=torch.bool).scatter_(1, self.columns, self.kept)
        self.fitted = fit_softmax(self.inputs, self.teacher, self.coefficients * free, _RIDGE, iterations, free)
        self.coefficients, self.iterations = self.fitted.coefficients, self.iterations + iterations

    def _hessian(self) -> Tensor:
        """Each class's own block, (classes, candidates + 1, candidates + 1), from the images that bear on it most."""
        probabilities = logits_of(self.inputs, self.coefficients).softmax(1)
        images, classes = probabilities.shape
        curvature, rows = (probabilities * (1 - probabilities)).T.topk(min(images, max(512, 6 * images // classes)))
        blocks = []
        for some, columns, weights in zip(rows.split(32), self.columns.split(32), curvature.split(32), strict=True):
            design = pad(self.inputs[some[:, :, None], columns[:, None, :-1]], (0, 1), value=1.0)
            design *= (weights.clamp(min=1e-12) / images).sqrt()[:, :, None]
            blocks.append(design.mT @ design)
        return torch.cat(blocks) + _RIDGE * torch.eye(self.columns.shape[1], device=rows.device)

    def _inverse(self, hessian: Tensor) -> Tensor:
        """Of the part that belongs to the kept weights; 0 elsewhere."""
        both = self.kept[:, :, None] & self.kept[:, None, :]
        factor = torch.linalg.cholesky((hessian * both + torch.diag_embed(~self.kept)).double())
        return torch.cholesky_inverse(factor).to(hessian) * both
