"""How many contributions an explanation needs. Training and inference both count with this rule."""

import torch
from torch import Tensor

from mcbm.numerics.top_k import sorted_rows_


def covering_count(magnitudes: Tensor, tau: float) -> Tensor:
    """Count the largest of `magnitudes` (..., M) that cover a share `tau` of their sum. Returns int64 (...).

    The count is 0 where the sum is 0, and `tau` 1 counts every non-zero entry, however small.
    Order and zero padding do not change it.
    """
    if tau >= 1 or magnitudes.shape[-1] == 0:
        return magnitudes.count_nonzero(dim=-1)
    covered = sorted_rows_(magnitudes.detach().neg()).neg_().cumsum(-1, dtype=torch.float64)
    needed = tau * covered[..., -1:]
    return (torch.searchsorted(covered, needed) + (needed > 0)).squeeze(-1)
