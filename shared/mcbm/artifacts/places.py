"""Where an image's object and parts are, as the helper models see it, and what they see there."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import torch
from torch import Tensor

from mcbm.artifacts.phrasebook import Assessment, Phrasebook
from mcbm.artifacts.shards import Matrix, ShardedMatrix
from mcbm.store import Artifact, Ref, Store

_SHARPNESS = 3


class Found(NamedTuple):
    masks: Tensor  # (images, places, cells), from 0 to 1
    seen: Tensor  # (images, places): how surely each is in the image at all


class PartFinder(Artifact):
    """From the part model's patches to places."""

    weight: Tensor  # (1 + parts, width): how much a patch is of the object, then each part's share of it
    bias: Tensor
    usual: Tensor  # (parts,) each part's mean share of the object's patches
    peak: Tensor  # (parts,) how far above that it rises in an image that shows it well
    small: Tensor  # (parts,) whether it is too small for its colour to be told from its neighbours'

    def shares(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """(images, cells, width) to the object, (images, 1, cells), and the parts' shares, (images, parts, cells)."""
        values = (patches @ self.weight.T + self.bias).mT
        return ramp(values[:, :1], 0.3, 0.7), values[:, 1:]

    def find(self, patches: Tensor) -> Found:
        whole, shares = self.shares(patches)
        maps = (shares - self.usual[:, None]).relu() * whole
        peaks, cells = maps.max(2)
        # A part that another outdoes by far at its own best cell is only an echo of that one: an oval on a circle.
        there = shares.gather(2, cells[:, None].expand(-1, shares.shape[1], -1))  # (images, parts, whose cell)
        standing = there.diagonal(dim1=1, dim2=2) / there.amax(1).clamp(min=1e-6) if len(self.peak) else peaks
        seen = ramp(peaks / self.peak, 0.15, 0.5) * ramp(standing, 0.1, 0.25)
        parts = (maps / peaks[..., None].clamp(min=1e-9)) ** _SHARPNESS
        masks = torch.cat([whole**2, (1 - whole) ** 2, parts], 1)
        return Found(masks, torch.cat([seen.new_ones(len(seen), 2), seen], 1))


def ramp(values: Tensor, low: float, high: float) -> Tensor:
    """0 up to `low`, and 1 from `high`."""
    return ((values - low) / (high - low)).clamp(0, 1)


class Grounding(Artifact):
    """The phrases that suit a run's images, and how to find the places that they speak of."""

    phrasebook: Ref[Phrasebook]
    finder: Ref[PartFinder]


class Inspection(Artifact):
    """Some images, place by place."""

    embeddings: Tensor  # (images, places + 1, width) by the image-text model; the last is of the whole image
    colours: Tensor  # (images, places, colours) the share of the place's pixels, less what may have spilt into it
    masks: Tensor  # (images, places, cells), from 0 to 255
    seen: Tensor  # (images, places)


class Inspections(Artifact):
    """The sample of a run's images that the helper models have seen."""

    grounding: Ref[Grounding]
    shards: list[Ref[Inspection]]
    rows: list[list[int]]  # of each shard, rising

    @property
    def all_rows(self) -> Tensor:
        return torch.tensor([row for rows in self.rows for row in rows])

    def blocks(self, store: Store, rows: Tensor) -> Iterator[tuple[Tensor, Inspection]]:
        """Positions in `rows`, which rise and were all inspected, and those images."""
        for ref, held in zip(self.shards, map(torch.tensor, self.rows), strict=True):
            if (wanted := torch.isin(held, rows)).any():
                some = Inspection(**{name: values[wanted] for name, values in store.load(ref)})
                yield torch.searchsorted(rows, held[wanted]), some


Views = Ref[ShardedMatrix] | Ref[Inspections]
"""The image-text model's view of a run: every image in fixed windows, or a sample of them place by place."""


def inspections_in(views: Views | None) -> Ref[Inspections] | None:
    return cast(Ref[Inspections], views) if views and views.kind == Inspections.__name__ else None


def assessments(
    views: Views, book: Phrasebook, rows: Tensor, store: Store, device: torch.device
) -> Iterator[tuple[Tensor, Assessment]]:
    """Positions in the rising `rows`, and every phrase's assessment on those images."""
    book = book.to(device)
    if inspections := inspections_in(views):
        for positions, block in store.load(inspections).blocks(store, rows):
            some = block.to(device)
            yield positions, book.assess_places(some.embeddings.float(), some.colours.float(), some.seen)
    else:
        for positions, images in store.load(cast(Ref[ShardedMatrix], views)).blocks(store, rows):
            yield positions, book.assess(images.to(device))


class StoredLocator(Artifact):
    blob: bytes


class Pooled(Artifact):
    """One shard of images' features, at each place."""

    places: list[Ref[Matrix]]
