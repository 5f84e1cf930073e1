"""Walk λ down from the empty head, and pick a head for each target NCC on validation data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor

from mcbm.errors import InputError
from mcbm.numerics.matmul import linear
from mcbm.progress import Progress, Silent
from mcbm.services.cbm_trainer.head.elastic_net import MAX_ITERATIONS, minimise
from mcbm.services.cbm_trainer.head.inputs import as_labels, as_scores
from mcbm.services.cbm_trainer.head.ncc import ncc
from mcbm.services.cbm_trainer.head.problem import Head, Problem

Solver = Callable[[float, Head | None], Head]
"""Solves the training problem at a λ, given the head that it returned for the nearest λ so far."""

ACTIVITY = "Fitting the head"
SLACK = 0.02  # how far under its target an NCC may stay
SHORTEST_STRIDE, LONGEST_STRIDE = math.log(1.02), math.log(3)  # in log λ
LOWEST_LAM = 1e-5  # as a share of the largest
REFINEMENTS = 10
# The walk ends once λ has fallen by the first factor with no gain in accuracy or NCC, or by the second with none in
# accuracy.
PLATEAU, LONG_PLATEAU = 16, 100


@dataclass(frozen=True)
class Choice:
    """The head picked for a target NCC, with its NCC and accuracy (0 to 1) on validation data."""

    target: float
    head: Head
    ncc: float
    accuracy: float


def heads_at(
    scores: Tensor,
    labels: Tensor,
    validation_scores: Tensor,
    validation_labels: Tensor,
    targets: Sequence[float],
    *,
    classes: int | None = None,
    alpha: float = 0.99,
    tau: float = 0.95,
    sample_weight: Tensor | None = None,
    solve: Solver | None = None,
    max_iterations: int = MAX_ITERATIONS,
    progress: Progress | None = None,
) -> list[Choice]:
    """One head per target, in the order given, from scores (images, concepts) and labels (images,).

    A head's validation NCC is never above its target, and is within 2% of it unless the path jumps over that range or
    levels off before it. The head is then the densest one found under the target. `solve` defaults to `elastic_net`.
    """
    if not all(0 < target < math.inf for target in targets):
        raise InputError(f"The target NCCs are {list(targets)}. Pass positive numbers, such as 5.")
    progress = progress or Silent()
    problem = Problem(scores, labels, classes, sample_weight)
    held_out = as_scores(validation_scores, "validation_scores", problem.concepts).to(problem.scores)
    truth = as_labels(validation_labels, len(held_out), problem.classes, "validation_labels").to(problem.labels)
    top = max(1.001 * problem.largest_lam(alpha), 1e-12)
    path = _Path(
        solve or partial(minimise, problem, alpha=alpha, max_iterations=max_iterations), held_out, truth, tau, top
    )
    del problem  # frees the normalised scores, unless the default solver holds them

    choices = {}
    for done, target in enumerate(sorted(targets)):
        progress.update(ACTIVITY, done, len(targets))
        choices[target] = path.choose(target)
    progress.update(ACTIVITY, len(targets), len(targets))
    return [choices[target] for target in targets]


class _Point(NamedTuple):
    lam: float
    head: Head
    ncc: float
    accuracy: float


class _Path:
    """The heads solved so far, by falling λ. NCC mostly rises along them, but nothing here relies on that."""

    def __init__(self, solve: Solver, scores: Tensor, labels: Tensor, tau: float, top: float):
        self.solve, self.scores, self.labels, self.tau, self.top = solve, scores, labels, tau, top
        self.points: list[_Point] = []
        self._visit(top)

    def choose(self, target: float) -> Choice:
        enough, aim = target * (1 - SLACK), target * (1 - SLACK / 2)
        # A solver that lightens some penalties may keep weights at the λ where the plain one has none.
        while self.points[0].ncc > target:
            if self.points[0].lam > self.top / LOWEST_LAM:
                raise InputError(f"No λ gives a head with an NCC of {target} or less. Raise `alpha` or the target.")
            self._visit(4 * self.points[0].lam)
        while all(point.ncc < enough for point in self.points) and not self._levelled_off():
            self._visit(self._beyond(aim))
        for _ in range(REFINEMENTS):
            if any(enough <= point.ncc <= target for point in self.points) or not (lam := self._between(aim)):
                break
            self._visit(lam)
        best = max(
            (point for point in self.points if point.ncc <= target),
            key=lambda point: (min(point.ncc, enough), point.accuracy, point.ncc),
        )
        return Choice(target, best.head, best.ncc, best.accuracy)

    def _visit(self, lam: float) -> None:
        nearest = min(self.points, key=lambda point: abs(math.log(point.lam / lam)), default=None)
        head = self.solve(lam, nearest.head if nearest else None)
        right = sum(
            int((linear(scores, head.weight, head.bias).argmax(1) == labels).sum())
            for scores, labels in zip(self.scores.split(4096), self.labels.split(4096), strict=True)
        )
        self.points.append(_Point(lam, head, ncc(self.scores, head.weight, self.tau), right / len(self.labels)))
        self.points.sort(key=lambda point: -point.lam)

    def _beyond(self, aim: float) -> float:
        """The next λ: where the path's recent slope would reach an NCC of `aim`, within a stride."""
        last = self.points[-1]
        # Close points would give a slope that is mostly noise.
        before = next((point for point in reversed(self.points) if point.lam > 1.2 * last.lam), last)
        stride = LONGEST_STRIDE
        if last.ncc > before.ncc:
            stride = (aim - last.ncc) / (last.ncc - before.ncc) * math.log(before.lam / last.lam)
        return last.lam * math.exp(-min(max(stride, SHORTEST_STRIDE), LONGEST_STRIDE))

    def _between(self, aim: float) -> float | None:
        """A λ inside the first stretch that crosses an NCC of `aim`, if one is wide enough to split."""
        for under, over in pairwise(self.points):
            if under.ncc < aim < over.ncc and under.lam > 1.001 * over.lam:
                share = min(max((aim - under.ncc) / (over.ncc - under.ncc), 0.1), 0.9)
                return under.lam * math.pow(over.lam / under.lam, share)
        return None

    def _levelled_off(self) -> bool:
        last = self.points[-1]
        best = max(self.points, key=lambda point: point.accuracy)  # the first of equals
        earlier = max((point.ncc for point in self.points if point.lam >= PLATEAU * last.lam), default=0)
        plateau = PLATEAU if last.ncc <= earlier * (1 + SLACK) else LONG_PLATEAU
        return best.lam >= plateau * last.lam or last.lam <= LOWEST_LAM * self.top
