"""Labels as they are needed for training: a dense table for a group of concepts."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.labels import UNLABELLED, Labels


class LabelTable(NamedTuple):
    rows: Tensor  # (images,) rising
    values: Tensor  # (images, concepts), ternary
    degrees: Tensor  # (images, concepts), NaN where the answer that stands has none
    asked: Tensor  # (images, concepts)
    targeted: Tensor  # (images, concepts)
    random: Tensor  # (images, concepts)


def label_table(shards: Sequence[Labels], first: int, stop: int, rows: Tensor | None = None) -> LabelTable:
    """The labels of concepts `first` up to `stop`. Where a pair was answered twice, the later answer stands.

    The table has every row that was asked about, or else `rows`, which must include those.
    """
    inside = [(shard.concepts >= first) & (shard.concepts < stop) for shard in shards]
    if rows is None:
        rows = torch.cat([shard.rows[mask] for shard, mask in zip(shards, inside, strict=True)]).long().unique()
    values = torch.full((len(rows), stop - first), UNLABELLED, dtype=torch.int8)
    degrees = torch.full(values.shape, torch.nan)
    asked, targeted, random = (torch.zeros_like(values, dtype=torch.bool) for _ in range(3))
    for shard, mask in zip(shards, inside, strict=True):
        cells = torch.searchsorted(rows, shard.rows[mask].long()), shard.concepts[mask].long() - first
        values[cells] = torch.where(shard.values[mask] == UNLABELLED, values[cells], shard.values[mask])
        if shard.degrees is None:
            degrees[cells] = degrees[cells].masked_fill(shard.values[mask] != UNLABELLED, torch.nan)
        else:
            degrees[cells] = shard.degrees[mask].float()
        asked[cells] = True
        targeted[cells] |= shard.targeted[mask]
        random[cells] |= shard.random[mask]
    return LabelTable(rows, values, degrees, asked, targeted, random)
