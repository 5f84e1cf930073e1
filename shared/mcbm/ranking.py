"""Finding each unit's or concept's best images in one pass over the shards."""

import torch
from torch import Tensor


class Leaders:
    """The `size` largest values seen so far in each of several columns, and the images that they belong to."""

    def __init__(self, columns: int, size: int) -> None:
        self.values = torch.full((size, columns), -torch.inf)  # largest first; -inf marks an empty place
        self.rows = torch.zeros((size, columns), dtype=torch.long)

    def add(self, values: Tensor, rows: Tensor) -> None:
        """Offer (images, columns) values for `rows`, (images,). An image with -inf is not a candidate."""
        self.values, best = torch.cat([self.values, values]).topk(len(self.values), dim=0)
        self.rows = torch.cat([self.rows, rows[:, None].expand_as(values)]).gather(0, best)

    def of(self, column: int) -> Tensor:
        """A column's rows, best first."""
        return self.rows[:, column][self.values[:, column] > -torch.inf]
