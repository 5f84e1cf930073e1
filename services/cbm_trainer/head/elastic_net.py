"""Multinomial logistic regression with an elastic-net penalty, solved on growing working sets."""

import warnings

from torch import Tensor

from mcbm.errors import InputError
from mcbm.services.cbm_trainer.head.descent import Descent
from mcbm.services.cbm_trainer.head.inputs import Array
from mcbm.services.cbm_trainer.head.loss import WorkingSet
from mcbm.services.cbm_trainer.head.problem import HELD, Head, Penalty, Problem

__all__ = ["ConvergenceWarning", "Head", "elastic_net", "examine", "minimise"]

MAX_ITERATIONS = 5000
CANDIDATE = 0.25  # a zero weight joins the working set when its violation is this share of its class's worst
LONGEST_ROUND = 12  # steps between two looks at all the weights


class ConvergenceWarning(RuntimeWarning):
    """A solver stopped before it met its tolerance."""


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
    max_iterations: int = MAX_ITERATIONS,
) -> Head:
    """Minimise `mean cross-entropy + lam (alpha ‖W‖₁ + (1 − alpha)/2 ‖W‖²)` over weights W and a free bias.

    The head is on the scores' device, in float64 if they are and in float32 otherwise. One that misses the tolerance
    comes with a `ConvergenceWarning`, and has `converged` False.

    Args:
        scores: (images, concepts), a tensor or an array.
        labels: (images,), class indices from 0.
        classes: how many there are, if the last ones may have no image.
        sample_weight: (images,), makes the mean a weighted one. Only the ratios matter.
        penalty: (classes, concepts), multiplies each weight's L1 term: 0 lifts it, and inf holds the weight at zero.
        start: a head to start from, such as that of a nearby `lam`.
        tolerance: the `Head.residual` to reach. By default, 1% of `lam` on z-normalised scores and at most 1e-4.
    """
    problem = Problem(scores, labels, classes, sample_weight)
    return minimise(
        problem, lam, start, alpha=alpha, penalty=penalty, tolerance=tolerance, max_iterations=max_iterations
    )


def minimise(
    problem: Problem,
    lam: float,
    start: Head | None = None,
    *,
    alpha: float = 0.99,
    penalty: Array | None = None,
    tolerance: float | None = None,
    max_iterations: int = MAX_ITERATIONS,
) -> Head:
    """`elastic_net` on data that are already checked and normalised, for callers that try many λ."""
    terms = problem.penalty(lam, alpha, penalty)
    if tolerance is None:
        reachable = 4e-6 * float(problem.prior.max())  # in float32
        tolerance = min(max(0.01 * lam / float(problem.scale.median()), reachable), 1e-4)
    if not (tolerance >= 0 and max_iterations >= 0):
        raise InputError(f"`tolerance` is {tolerance} and `max_iterations` {max_iterations}. Pass 0 or more for both.")

    coefficients = problem.coefficients(start).masked_fill_(terms.l1 >= HELD, 0)
    history = coefficients.new_zeros(2, 0, *coefficients.shape)
    iterations, stalled = 0, False
    while True:
        loss, gradient, violation = examine(problem, terms, coefficients)
        residual = float(violation.max())
        if residual <= tolerance or iterations >= max_iterations or stalled:
            break
        in_use = (coefficients != 0) | (terms.l1 == 0)
        pull = violation.masked_fill_(in_use, 0)
        active = WorkingSet(problem, in_use | (pull > CANDIDATE * pull.amax(1, keepdim=True)))
        descent = Descent(
            active,
            Penalty(*map(active.gather, terms)),
            active.gather(coefficients),
            loss,
            active.gather(gradient),
            active.gather(history),
        )
        # The first rounds are short, because the curvature and the candidates change fastest then.
        steps = min(2 + iterations, LONGEST_ROUND, max_iterations - iterations)
        taken = 0
        while taken < steps and descent.residual > 0.9 * tolerance and descent.step():
            taken += 1
        iterations, stalled = iterations + taken, taken == 0
        coefficients, history = active.scatter(descent.values), active.scatter(descent.history)

    if not (converged := residual <= tolerance):
        advice = "Pass float64 scores" if stalled else "Raise `max_iterations`"
        warnings.warn(
            f"The head at λ = {lam:.3g} stopped after {iterations} iterations with a residual of {residual:.2g}, "
            f"above the tolerance of {tolerance:.2g}. {advice}, or raise `tolerance`.",
            ConvergenceWarning,
            stacklevel=3,
        )
    objective = loss + terms.value(coefficients)
    return Head(*problem.weight_and_bias(coefficients), float(lam), objective, residual, iterations, converged)


def examine(problem: Problem, penalty: Penalty, coefficients: Tensor) -> tuple[float, Tensor, Tensor]:
    """The loss, its gradient for every coefficient, and how far each one is from optimal."""
    in_use = coefficients != 0
    in_use[:, -1] = True
    support = WorkingSet(problem, in_use)
    loss, gradient = support.loss(support.gather(coefficients), everywhere=True)
    return loss, gradient, penalty.violation(coefficients, gradient).abs_()
