"""Labels as they are needed for training: a dense table for a group of concepts."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.labels import UNLABELLED, Labels


class LabelTable(NamedTuple):
    rows: Tensor  # (images,) every row that any of the concepts was asked about
    values: Tensor  # (images, concepts), ternary
    targeted: Tensor  # (images, concepts)
    random: Tensor  # (images, concepts)


def label_table(shards: Sequence[Labels], first: int, stop: int) -> LabelTable:
    """The labels of concepts `first` up to `stop`. Where a pair was answered twice, the later answer stands."""
    inside = [(shard.concepts >= first) & (shard.concepts < stop) for shard in shards]
    rows = torch.cat([shard.rows[mask] for shard, mask in zip(shards, inside, strict=True)]).long().unique()
    values = torch.full((len(rows), stop - first), UNLABELLED, dtype=torch.int8)
    targeted, random = (torch.zeros_like(values, dtype=torch.bool) for _ in range(2))
    for shard, mask in zip(shards, inside, strict=True):
        mask &= shard.values != UNLABELLED
        cells = torch.searchsorted(rows, shard.rows[mask].long()), shard.concepts[mask].long() - first
        values[cells] = shard.values[mask]
        targeted[cells] |= shard.targeted[mask]
        random[cells] |= shard.random[mask]
    return LabelTable(rows, values, targeted, random)
