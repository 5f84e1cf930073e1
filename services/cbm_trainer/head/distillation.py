"""A sparse head that imitates the black box, found by pruning a dense one.

The elastic net's L1 term shrinks the weights that it keeps, and avoids concepts that only help together. Here the
weights that matter least go first, by the curvature of the loss (Hassibi and Stork's optimal brain surgeon), and the
rest are refitted freely. At each target, a few are swapped for better ones.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from mcbm.numerics.matmul import linear
from mcbm.numerics.softmax_regression import SoftmaxRegression
from mcbm.progress import Progress
from mcbm.services.cbm_trainer.head.ncc import ncc, predicted_length
from mcbm.services.cbm_trainer.head.path import ACTIVITY, Choice
from mcbm.services.cbm_trainer.head.problem import Head

_RIDGE, _LEAST_RIDGE = 0.0045, 3e-4  # over the root of the class count: few classes have many weights each
_CANDIDATES, _FEW_CLASSES = 160, 200  # per class, or twice that for few: the curvature is classes × candidates²
_SWAP_ROUNDS, _SWAPS = 3, 3
_OVERSHOOT = 0.003  # of the weights; without it, a large head creeps up to its target in ever smaller steps
_LEAST_COST = 0.01
_TOLERANCE = 1e-3
_AT_ONCE = 16_384  # images
_GLANCE = 256  # validation images that show whether a head is still far over its target


class Preference(NamedTuple):
    """How a head leans away from some concepts. Each is (concepts,)."""

    cost: Tensor  # how many times as much as another it must help to keep a weight
    scale: Tensor  # on its scores while the head is fitted: the smaller, the more the L2 penalty holds it back


def distilled_heads(
    scores: Tensor,
    teacher: Tensor,
    validation_scores: Tensor,
    validation_labels: Tensor,
    targets: Sequence[float],
    *,
    tau: float,
    max_iterations: int,
    progress: Progress,
    preference: Preference | None = None,
    also_short: Tensor | None = None,
) -> list[Choice]:
    """One head per target. On validation data, neither its NCC nor its predicted classes' length is over that.

    `scores` is (images, concepts), and `teacher` the black box's probabilities for them, (images, classes). The length
    is bounded on the scores `also_short` too. The first target's head gets most care, and the others do not change it.
    """
    cost, scale = preference or (torch.ones_like(scores[0]),) * 2
    cost = cost * ((scores != 0).float().mean(0) + _LEAST_COST)  # a concept that often scores 0 lengthens less
    samples = [part * scale for part in (validation_scores, also_short) if part is not None]
    dense, choices = _Surgeon(scores * scale, teacher, cost, samples, tau, max_iterations), dict[float, Choice]()
    for wanted, rounds in ((targets[:1], _SWAP_ROUNDS), (sorted(targets[1:], reverse=True), 1)):
        surgeon = dense.fork()
        for target in wanted:
            progress.update(ACTIVITY, len(choices), len(targets))
            if surgeon.prune_to(target):
                for _ in range(rounds):
                    surgeon.grow()
                    surgeon.prune_to(target)
            head = surgeon.finish(target)
            head = replace(head, weight=head.weight * scale)
            right = linear(validation_scores, head.weight, head.bias).argmax(1) == validation_labels
            count = ncc(validation_scores, head.weight, tau)
            choices[target] = Choice(target, head, count, int(right.sum()) / len(right))
    progress.update(ACTIVITY, len(targets), len(targets))
    return [choices[target] for target in targets]


class _Surgeon:
    """Each class has its own candidates, `columns` (classes, candidates + 1), of which the bias is the last."""

    def __init__(
        self, scores: Tensor, teacher: Tensor, cost: Tensor, samples: list[Tensor], tau: float, max_iterations: int
    ) -> None:
        self.scores, self.mean, self.samples, self.tau = scores, scores.mean(0), samples, tau
        classes, concepts = teacher.shape[1], scores.shape[1]
        self.ridge = max(_LEAST_RIDGE, _RIDGE / classes**0.5)
        centred = (part - self.mean for part in scores.split(_AT_ONCE))
        self.regression = SoftmaxRegression(zip(centred, teacher.split(_AT_ONCE), strict=True), classes)
        self.coefficients = scores.new_zeros(classes, concepts + 1)
        self.iterations, self.max_iterations = 0, max_iterations
        self._fit(60)
        candidates = min(_CANDIDATES * (2 if classes <= _FEW_CLASSES else 1), concepts)
        strongest = (self.coefficients[:, :-1].abs() * scores.std(0)).topk(candidates).indices
        self.columns = pad(strongest, (0, 1), value=concepts)
        self.kept = torch.ones_like(self.columns, dtype=torch.bool)
        self.cost = pad(cost, (0, 1), value=1.0)[self.columns]
        self._refit(10)

    def fork(self) -> Self:
        other = copy(self)
        other.coefficients, other.kept = self.coefficients.clone(), self.kept.clone()
        return other

    def prune_to(self, target: float) -> bool:
        """Returns whether anything had to go."""
        pruned = False
        while (count := self._length_near(target)) > target:
            share = min(0.25, 0.8 * (1 - target / count) + _OVERSHOOT)
            self._remove(max(1, int(share * int(self.kept[:, :-1].sum()))))
            self._refit(8)
            pruned = True
        return pruned

    def finish(self, target: float) -> Head:
        self._refit(60)
        while self.prune_to(target):
            self._refit(60)
        (weight, bias), fitted = self._head(), self.fitted
        converged = fitted.residual < _TOLERANCE
        return Head(
            weight, bias - bias.mean(), self.ridge, fitted.objective, fitted.residual, self.iterations, converged
        )

    def grow(self) -> None:
        """Give each class the few concepts that would lower the loss most."""
        hessian, candidates = self._hessian(self.columns), self._mask(torch.ones_like(self.kept))
        slope = self.regression.slope(self.coefficients, self.ridge, candidates).gather(1, self.columns)
        for _ in range(_SWAPS):
            places = self._places()
            across = hessian.take_along_dim(places[:, None], 2)  # every candidate against the kept weights
            reach = across @ _inverse(across.take_along_dim(places[..., None], 1), self.kept.gather(1, places))
            unexplained = hessian.diagonal(dim1=1, dim2=2) - (reach * across).sum(2)
            explained = (reach @ slope.gather(1, places)[..., None])[..., 0]
            gain = (slope - explained).square() / unexplained.clamp(min=self.ridge) / self.cost
            self.kept.scatter_(1, gain.masked_fill(self.kept, -1).argmax(1, keepdim=True), True)
        self._refit(15)

    def _head(self) -> tuple[Tensor, Tensor]:
        weight = self.coefficients[:, :-1]
        return weight, self.coefficients[:, -1] - weight @ self.mean

    def _length_near(self, target: float) -> float:
        """The longest of the bounded figures, or one that is so far over the target that the next step is the same."""
        weight, bias = self._head()
        rough = predicted_length(self.samples[0][:_GLANCE], weight, bias, self.tau)
        if rough > 2 * target:
            return rough
        lengths = (predicted_length(sample, weight, bias, self.tau) for sample in self.samples)
        return max(ncc(self.samples[0], weight, self.tau), *lengths)

    def _remove(self, count: int) -> None:
        """Zero the `count` weights that the loss misses least, and move the others to make up for each."""
        among = self._places()
        columns, kept, cost = (part.gather(1, among) for part in (self.columns, self.kept, self.cost))
        inverse, values = _inverse(self._hessian(columns), kept), self.coefficients.gather(1, columns)
        while count > 0:
            loss = (values.square() / inverse.diagonal(dim1=1, dim2=2).clamp(min=1e-12) / cost)[:, :-1]
            least, places = loss.masked_fill(~kept[:, :-1], torch.inf).min(1)
            # The thinnest classes are spared for as long as possible: a class with no concept explains nothing.
            sizes = kept[:, :-1].sum(1)
            least = least.masked_fill(sizes < min(3, int(sizes.max())), torch.inf)
            classes = least.argsort()[: min(count, max(1, len(least) // 3), int(least.isfinite().sum()))]
            if not len(classes):
                break
            places = places[classes]
            column = inverse[classes, :, places]
            scaled = column / inverse[classes, places, places][:, None].clamp(min=1e-12)
            values[classes] -= values[classes, places][:, None] * scaled
            inverse.index_add_(0, classes, column[:, :, None] * scaled[:, None], alpha=-1)
            kept[classes, places] = False
            count -= len(classes)
        self.kept.scatter_(1, among, kept)
        self.coefficients = self.coefficients.scatter(1, columns, values)

    def _refit(self, iterations: int) -> None:
        self._fit(iterations, self._mask(self.kept))

    def _fit(self, iterations: int, free: Tensor | None = None) -> None:
        iterations = min(iterations, self.max_iterations)
        self.fitted = self.regression.fit(self.coefficients, self.ridge, iterations, free)
        self.coefficients, self.iterations = self.fitted.coefficients, self.iterations + iterations

    def _mask(self, chosen: Tensor) -> Tensor:
        """From a choice among the candidates to one among all coefficients."""
        return torch.zeros_like(self.coefficients, dtype=torch.bool).scatter_(1, self.columns, chosen)

    def _places(self) -> Tensor:
        """(classes, the most that any keeps): each class's kept candidates, the bias last, after others as padding."""
        return self.kept.byte().argsort(dim=1, stable=True)[:, -int(self.kept.sum(1).max()) :]

    def _hessian(self, columns: Tensor) -> Tensor:
        """Each class's own block for its `columns`, which end with the bias, from the images that bear on it most."""
        probabilities = self.regression.probabilities(self.coefficients)
        classes, images = probabilities.shape
        variances = probabilities.addcmul_(probabilities, probabilities, value=-1)
        curvature, rows = variances.topk(min(images, max(512, 6 * images // classes)), sorted=False)
        blocks = []
        for some, own, weights in zip(
            rows.split(32), columns[:, None, :-1].split(32), curvature.split(32), strict=True
        ):
            design = pad(self.scores[some[:, :, None], own] - self.mean[own], (0, 1), value=1.0)
            design *= (weights.clamp(min=1e-12) / images).sqrt()[:, :, None]
            blocks.append(design.mT @ design)
        return torch.cat(blocks) + self.ridge * torch.eye(columns.shape[1], device=rows.device)


def _inverse(hessian: Tensor, kept: Tensor) -> Tensor:
    """Of the part of each class's block that belongs to the kept weights; 0 elsewhere."""
    both = kept[:, :, None] & kept[:, None, :]
    factor = torch.linalg.cholesky((hessian * both + torch.diag_embed(~kept)).double())
    return (torch.cholesky_inverse(factor).to(hessian) * both).contiguous()
