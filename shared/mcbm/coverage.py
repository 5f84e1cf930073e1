"""How many contributions an explanation needs. Training and inference both count with this rule."""

import torch
from torch import Tensor


def covering_count(magnitudes: Tensor, tau: float) -> Tensor:
    """Count the largest of `magnitudes` (..., M) that cover a share `tau` of their sum. Returns int64 (...).

    The count is 0 where the sum is 0, and `tau` 1 counts every non-zero entry, however small.
    Order and zero padding do not change it.
    """
    if tau >= 1 or magnitudes.shape[-1] == 0:
        return magnitudes.count_nonzero(dim=-1)
    covered = _descending(magnitudes).cumsum(-1, dtype=torch.float64)
    needed = tau * covered[..., -1:]
    return (torch.searchsorted(covered, needed) + (needed > 0)).squeeze(-1)


def _descending(magnitudes: Tensor) -> Tensor:
    if magnitudes.is_cpu and magnitudes.dtype in (torch.float32, torch.float64):
        # NumPy's vectorised sort keeps no indices, and is many times faster than torch's on short rows.
        negated = magnitudes.detach().contiguous().neg()
        negated.numpy().sort(axis=-1)
        return negated.neg_()
    return magnitudes.contiguous().sort(-1, descending=True).values
