"""Questions for the local annotator, cut into shards."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from mcbm.artifacts.labels import Questions

_IMAGES_PER_SHARD = 1024


def by_image(concepts: Tensor, random: Tensor, targeted: Sequence[Tensor] = ()) -> Iterator[Questions]:
    """Ask each of `concepts` about the `random` rows, which all share, and about its own `targeted` rows.

    The local model assesses an image against every phrase at once, so all questions about an image share a shard.
    """
    own, order = torch.cat([random[:0], *targeted]).sort(stable=True)
    owners = torch.repeat_interleave(torch.tensor([len(part) for part in targeted], dtype=torch.long))[order]
    for rows in torch.cat([own, random]).unique().split(_IMAGES_PER_SHARD):
        inside = slice(*torch.searchsorted(own, torch.stack([rows[0], rows[-1] + 1])).tolist())
        chosen = torch.zeros(len(concepts), len(rows), dtype=torch.bool)
        chosen[owners[inside], torch.searchsorted(rows, own[inside])] = True
        shared = torch.isin(rows, random)
        which, places = (chosen | shared).nonzero(as_tuple=True)
        yield Questions(
            concepts=concepts[which].int(),
            rows=rows[places].int(),
            targeted=chosen[which, places],
            random=shared[places],
        )
