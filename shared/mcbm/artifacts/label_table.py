"""Labels as they are needed for training: one standing answer per pair, and a dense table for a few concepts."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.labels import UNLABELLED, Labels

_ROWS = 2**32  # a pair is one number: its concept times this, plus its row


class LabelTable(NamedTuple):
    rows: Tensor  # (images,) rising
    values: Tensor  # (images, concepts), ternary
    degrees: Tensor  # (images, concepts), NaN where the answer that stands has none
    asked: Tensor  # (images, concepts)
    targeted: Tensor  # (images, concepts)
    random: Tensor  # (images, concepts)


class LabelIndex:
    """The labels of a range of concepts, however the shards were cut. Of two answers to a pair, the later stands."""

    def __init__(self, shards: Sequence[Labels], concepts: range) -> None:
        inside = [((s.concepts >= concepts.start) & (s.concepts < concepts.stop)).nonzero()[:, 0] for s in shards]
        pairs = [s.concepts[some].long() * _ROWS + s.rows[some] for s, some in zip(shards, inside, strict=True)]
        self._pairs, places = torch.cat([torch.empty(0, dtype=torch.long), *pairs]).unique(return_inverse=True)
        self._values = torch.full(self._pairs.shape, UNLABELLED, dtype=torch.int8)
        self._degrees = torch.full(self._pairs.shape, torch.nan)
        self._targeted, self._random = torch.zeros(2, len(self._pairs), dtype=torch.bool)
        for shard, some, cells in zip(shards, inside, places.split([len(part) for part in pairs]), strict=False):
            values = shard.values[some]
            self._values[cells] = torch.where(values == UNLABELLED, self._values[cells], values)
            if shard.degrees is None:
                self._degrees[cells[values != UNLABELLED]] = torch.nan
            else:
                self._degrees[cells] = shard.degrees[some].float()
            self._targeted[cells] |= shard.targeted[some]
            self._random[cells] |= shard.random[some]

    def rows(self, concepts: range) -> Tensor:
        """The row of each pair of these concepts that was asked about."""
        return torch.remainder(self._pairs[self._span(concepts)], _ROWS)

    def table(self, concepts: range, rows: Tensor | None = None) -> LabelTable:
        """The table has every row that was asked about, or else `rows`, which must include those."""
        span, own = self._span(concepts), self.rows(concepts)
        rows = own.unique() if rows is None else rows
        cells = torch.searchsorted(rows, own), self._pairs[span] // _ROWS - concepts.start

        def dense(values: Tensor, blank: float) -> Tensor:
            return values.new_full((len(rows), len(concepts)), blank).index_put_(cells, values)

        return LabelTable(
            rows,
            values=dense(self._values[span], UNLABELLED),
            degrees=dense(self._degrees[span], torch.nan),
            asked=dense(torch.ones_like(own, dtype=torch.bool), False),
            targeted=dense(self._targeted[span], False),
            random=dense(self._random[span], False),
        )

    def _span(self, concepts: range) -> slice:
        return slice(*torch.searchsorted(self._pairs, torch.tensor([concepts.start, concepts.stop]) * _ROWS).tolist())


def label_table(shards: Sequence[Labels], first: int, stop: int, rows: Tensor | None = None) -> LabelTable:
    """The labels of concepts `first` up to `stop`."""
    return LabelIndex(shards, range(first, stop)).table(range(first, stop), rows)
