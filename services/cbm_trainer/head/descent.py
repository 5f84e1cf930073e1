"""Orthant-wise quasi-Newton descent on a working set.

While no weight changes sign the objective is smooth, so L-BFGS applies; a weight that would cross zero stops there.
"""

import torch
from torch import Tensor

from mcbm.services.cbm_trainer.head.loss import WorkingSet
from mcbm.services.cbm_trainer.head.problem import Penalty

MEMORY = 8
DAMPING = 0.5  # times the residual: keeps steps short where the curvature is about to change
# Correlated concepts violate optimality together, and one of them is usually enough. So a zero weight is released
# only when its violation is this near to the worst among its class's zero weights.
RELEASE = 0.5
BACKTRACKS = 30


class Descent:
    """Moves `values` downhill. `history` (2, pairs, size) holds past steps, and the change of gradient over each."""

    def __init__(
        self, active: WorkingSet, penalty: Penalty, values: Tensor, loss: float, gradient: Tensor, history: Tensor
    ):
        self.active, self.penalty, self.history = active, penalty, history
        self._kinked = penalty.l1 > 0
        self._arrive(values, loss + penalty.value(values), gradient)
        # A class's curvature comes from the few images near it, where its concepts' scores are far from their means,
        # so its weights and bias pull together. Centring on those images parts them, and a diagonal does the rest.
        with_bias, with_itself = active.curvature(values)
        damping = DAMPING * self.residual + 1e-12
        self._own_bias = active.biases[active.rows]
        self._centre = (with_bias / (with_bias[self._own_bias] + 1e-12)).index_fill_(0, active.biases, 0)
        self._inverse = 1 / ((with_itself - self._centre * with_bias).clamp_(min=0) + penalty.l2 + damping)

    def _arrive(self, values: Tensor, objective: float, gradient: Tensor) -> None:
        self.values, self.objective, self.gradient = values, objective, gradient
        self.violation = self.penalty.violation(values, gradient)
        self.residual = float(self.violation.abs().max())

    def step(self) -> bool:
        """Take one step, or return False where rounding hides any further gain."""
        if self._search(self._direction()):
            return True
        self.history = self.history[:, :0]
        return self._search(self._direction())

    def _direction(self) -> Tensor:
        resting = (self.values == 0) & self._kinked
        pull = self.violation.abs() * resting
        free = (~resting | (pull > RELEASE * self.active.per_class(pull, "max")[self.active.rows])).to(pull.dtype)
        slope, inverse = self.violation * free, self._inverse * free
        steps, changes = self.history * free
        products = steps @ changes.T
        if not (curved := products.diagonal() > 1e-30).all():
            steps, changes, products = steps[curved], changes[curved], products[curved][:, curved]
        if not len(steps):
            return self._precondition(slope, inverse).mul_(-0.5)
        # The two loops of L-BFGS, as two triangular solves.
        first = torch.linalg.solve_triangular(products, (steps @ slope)[:, None], upper=True)[:, 0]
        direction = self._precondition(slope - first @ changes, inverse)
        direction *= products[-1, -1] / (changes[-1] @ self._precondition(changes[-1], inverse))
        remainder = products.diagonal() * first - changes @ direction
        second = torch.linalg.solve_triangular(products.T, remainder[:, None], upper=False)[:, 0]
        return direction.addmv_(steps.T, second).neg_()

    def _precondition(self, slope: Tensor, inverse: Tensor) -> Tensor:
        move = torch.addcmul(slope, self._centre, slope.index_select(0, self._own_bias), value=-1).mul_(inverse)
        return move.index_add_(0, self.active.biases, self._bias_shift(move))

    def _bias_shift(self, move: Tensor) -> Tensor:
        """What each bias (classes,) must gain for `move` to leave the logit at its class's centre unchanged."""
        return self.active.per_class(move * self._centre, "sum").neg_()

    def _search(self, direction: Tensor) -> bool:
        orthant = torch.where(self.values == 0, -self.violation, self.values).sign_().mul_(self._kinked)
        rounding = 8 * torch.finfo(direction.dtype).eps * (1 + self.objective)
        for attempt in range(BACKTRACKS):
            values = torch.add(self.values, direction, alpha=0.4**attempt)
            overshoot = values * (values * orthant < 0)
            values.sub_(overshoot).index_add_(0, self.active.biases, self._bias_shift(overshoot), alpha=-1)
            step = values - self.values
            expected = float(self.violation @ step)
            if not expected < 0:
                continue
            loss, gradient = self.active.loss(values)
            objective = loss + self.penalty.value(values)
            change = (gradient - self.gradient).addcmul_(self.penalty.l2, step)
            gain = self.objective - objective
            if abs(gain) < rounding:
                # Near the optimum the objectives differ by rounding alone, but the gradients still tell.
                gain = -expected - float(change @ step) / 2
            if gain >= -1e-4 * expected:
                pair = torch.stack([step, change])[:, None]
                self.history = torch.cat([self.history[:, 1 - MEMORY :], pair], dim=1)
                self._arrive(values, objective, gradient)
                return True
        return False
