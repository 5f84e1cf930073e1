"""The paper's solver, from the optional `glm-saga` package, behind the same result as ours."""

import warnings
from collections.abc import Iterator

import torch
from torch import Tensor

from mcbm.errors import InputError
from mcbm.services.cbm_trainer.head.elastic_net import ConvergenceWarning, examine
from mcbm.services.cbm_trainer.head.inputs import Array
from mcbm.services.cbm_trainer.head.problem import Head, Problem

# The authors' settings.
STEP = 0.1
BATCH_SIZE = 512
MAX_EPOCHS = 5000


def saga(
    scores: Array,
    labels: Array,
    lam: float,
    *,
    alpha: float = 0.99,
    classes: int | None = None,
    sample_weight: Array | None = None,
    start: Head | None = None,
    max_epochs: int = MAX_EPOCHS,
    seed: int = 0,
) -> Head:
    """Solve `elastic_net`'s problem with GLM-SAGA. Its fixed step suits z-normalised scores (images, concepts).

    `iterations` counts epochs. `converged` follows the package's own rule, a step shorter than 1e-4, so `residual` is
    the measure to compare with other solvers.
    """
    try:
        from glm_saga.elasticnet import train_saga
    except ImportError as error:
        raise InputError(
            "The glm-saga solver is not installed. Run `pip install glm-saga`, or use the default solver."
        ) from error
    if max_epochs < 1:
        raise InputError(f"`max_epochs` is {max_epochs}. Pass 1 or more.")

    problem = Problem(scores, labels, classes, sample_weight)
    penalty = problem.penalty(lam, alpha)
    linear = torch.nn.Linear(problem.concepts, problem.classes, device="meta")
    weight, bias = problem.weight_and_bias(problem.coefficients(start))
    linear.weight, linear.bias = (torch.nn.Parameter(part.float(), requires_grad=False) for part in (weight, bias))
    batches, complaints = _Batches(problem, seed), list[str]()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Implicit dimension choice for softmax")
        # The package logs only when it runs out of epochs.
        train_saga(
            linear, batches, STEP, max_epochs, lam, alpha,
            group=False, n_ex=len(problem.scores), n_classes=problem.classes, logger=complaints.append,
        )  # fmt: skip
    if not (linear.weight.isfinite().all() and linear.bias.isfinite().all()):
        raise InputError("glm-saga diverged on these scores. Z-normalise them, or use the default solver.")

    coefficients = problem.normalised(linear.weight.data, linear.bias.data)
    loss, _, violation = examine(problem, penalty, coefficients)
    objective, residual = loss + penalty.value(coefficients), float(violation.max())
    if complaints:
        warnings.warn(
            f"glm-saga at λ = {lam:.3g} used all {max_epochs} epochs and left a residual of {residual:.2g}. "
            "The default solver gets closer.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return Head(*problem.weight_and_bias(coefficients), float(lam), objective, residual, batches.epochs, not complaints)


class _Batches:
    """Scores, labels, weights and indices, shuffled anew for each epoch."""

    def __init__(self, problem: Problem, seed: int):
        self.scores, self.weights = problem.scores.float(), problem.shares.float() * len(problem.scores)
        self.labels = problem.labels.cpu()  # the package looks them up in a table on the CPU
        self.generator = torch.Generator().manual_seed(seed)
        self.epochs = 0

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        self.epochs += 1
        for rows in torch.randperm(len(self.scores), generator=self.generator).split(BATCH_SIZE):
            yield self.scores[rows], self.labels[rows], self.weights[rows], rows
