"""Ridge regression."""

import torch
from torch import Tensor

from mcbm.numerics.matmul import linear


def ridge(inputs: Tensor, targets: Tensor, decay: float) -> tuple[Tensor, Tensor]:
    """The weight, (outputs, width), and the bias, for (rows, width) inputs and (rows, outputs) targets.

    `decay` is in units of the inputs' mean variance.
    """
    centred = (inputs - inputs.mean(0)).T.contiguous()
    gram = linear(centred, centred).double()
    gram.diagonal().add_(decay * gram.diagonal().mean() + 1e-9)
    weight = torch.linalg.solve(gram, (centred @ (targets - targets.mean(0))).double()).T.to(inputs).contiguous()
    return weight, targets.mean(0) - weight @ inputs.mean(0)
