"""Walk λ down from the empty head, and pick a head for each target NCC on validation data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from mcbm.errors import InputError
from mcbm.progress import Progress, Silent
from mcbm.services.cbm_trainer.head.elastic_net import elastic_net
from mcbm.services.cbm_trainer.head.inputs import as_labels, as_scores
from mcbm.services.cbm_trainer.head.ncc import ncc
from mcbm.services.cbm_trainer.head.problem import Head, Problem

Solver = Callable[[float, Head | None], Head]
"""Solves the training problem at a λ, given the head that it returned for the nearest λ so far."""

ACTIVITY = "Fitting the head"
SLACK = 0.02  # how far under its target an NCC may stay
STRIDE = 0.5  # the ratio of one λ to the one before, at the longest
LOWEST_LAM = 1e-5  # as a share of the largest
REFINEMENTS = 8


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
    progress: Progress | None = None,
) -> list[Choice]:
    """One head per target, in the order given, whose validation NCC is at or just under it."""
    if not all(0 < target < math.inf for target in targets):
        raise InputError(f"The target NCCs are {list(targets)}. Pass positive numbers, such as 5.")
    progress = progress or Silent()
    problem = Problem(scores, labels, classes, sample_weight)
    validation_scores = as_scores(validation_scores, "validation_scores", problem.concepts).to(problem.scores)
    truth = as_labels(validation_labels, len(validation_scores), problem.classes).to(problem.labels)
    own = partial(elastic_net, scores, labels, alpha=alpha, classes=classes, sample_weight=sample_weight)
    solver = solve or (lambda lam, start: own(lam, start=start))
    top = problem.largest_lam(alpha) * 1.001
    points: list[tuple[float, Head, float]] = []

    def visit(lam: float, start: Head | None) -> None:
        head = solver(lam, start)
        points.append((lam, head, ncc(validation_scores, head.weight, tau)))
        points.sort(key=lambda point: -point[0])

    visit(top, None)
    choices = {}
    for done, target in enumerate(sorted(targets)):
        progress.update(ACTIVITY, done, len(targets))
        while points[-1][2] < target * (1 - SLACK) and points[-1][0] > LOWEST_LAM * top:
            visit(points[-1][0] * STRIDE, points[-1][1])
        for _ in range(REFINEMENTS):
            over = next((i for i, point in enumerate(points) if point[2] > target), 0)
            if not over or points[over - 1][2] >= target * (1 - SLACK):
                break
            visit(math.sqrt(points[over - 1][0] * points[over][0]), points[over - 1][1])
        _, head, count = max((point for point in points if point[2] <= target), key=lambda point: point[2])
        right = (validation_scores @ head.weight.T + head.bias).argmax(1) == truth
        choices[target] = Choice(target, head, count, int(right.sum()) / len(right))
    progress.update(ACTIVITY, len(targets), len(targets))
    return [choices[target] for target in targets]
