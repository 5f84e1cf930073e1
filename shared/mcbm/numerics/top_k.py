"""Putting values in order: whole rows, or each unit's or concept's best images in one pass over the shards."""

import torch
from torch import Tensor


def sorted_rows_(values: Tensor) -> Tensor:
    """Sort along the last axis, smallest first. `values` is used up."""
    if not values.is_cpu or values.dtype == torch.bfloat16:
        return values.sort(-1).values
    values = values.contiguous()
    values.numpy().sort(axis=-1)  # NumPy's vectorised sort keeps no indices, and is many times faster than torch's
    return values


class TopK:
    """The `size` largest values seen so far in each of several columns, and the images that they belong to."""

    def __init__(self, columns: int, size: int) -> None:
        # Stored column by column, which selects several times faster.
        self.values = torch.full((columns, size), -torch.inf).T  # largest first; -inf marks an empty place
        self.rows = torch.zeros((columns, size), dtype=torch.long).T

    def add(self, values: Tensor, rows: Tensor) -> None:
        """Offer (images, columns) values, on any device, for `rows`, (images,). -inf is not a candidate."""
        size = len(self.values)
        # Once the places are filled, few of a block's values can still win one.
        contenders = min(size, int((values > self.values[-1:].to(values.device)).sum(0).max())) if size else 0
        if not contenders:
            return
        offered, places = (part.cpu() for part in values.T.contiguous().topk(contenders))
        merged, order = torch.cat([self.values.T, offered], 1).sort(descending=True, stable=True)
        self.values = merged[:, :size].T
        self.rows = torch.cat([self.rows.T, rows[places]], 1).gather(1, order[:, :size]).T

    def of(self, column: int) -> Tensor:
        """A column's rows, best first."""
        return self.rows[:, column][self.values[:, column] > -torch.inf]
