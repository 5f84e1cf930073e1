"""Per-image data, cut into shards so that no stage needs all of it in memory."""

import io
from collections.abc import Iterator, Sequence
from itertools import groupby

import pyarrow as pa
import torch
from PIL import Image
from torch import Tensor

from mcbm.store import Artifact, Ref, Store

_SHARD = 256  # images, at most on average
_BLOCK_IMAGES, _BLOCK_VALUES = 2048, 2**22  # a block ends once it has either


class Matrix(Artifact):
    values: Tensor  # (images, width), or (images, regions, width) for the image-text model


class Thumbnails(Artifact):
    """What the backbone saw of each image, small."""

    table: pa.Table  # jpeg: binary

    def images(self) -> list[Image.Image]:
        return [Image.open(io.BytesIO(data)) for data in self.table["jpeg"].to_pylist()]


class ShardedMatrix(Artifact):
    shards: list[Ref[Matrix]]
    sizes: list[int]

    def blocks(self, store: Store, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Visit `rows` a few shards at a time. Yields positions in `rows`, (n,), and their values, (n, width)."""
        waiting, images, left = [], 0, len(rows)
        for shard, positions, offsets in _locate(self.sizes, rows):
            values = store.load(self.shards[shard]).values.index_select(0, offsets)
            waiting.append((positions, values))
            images, left = images + len(values), left - len(values)
            if images >= min(_BLOCK_IMAGES, _BLOCK_VALUES // values[0].numel()) or not left:
                positions, values = map(torch.cat, zip(*waiting, strict=True))
                yield positions, values.float()
                waiting, images = [], 0

    def take(self, store: Store, rows: Tensor) -> Tensor:
        """(len(rows), width), in the order of `rows`."""
        taken = torch.empty(0, 0)
        for positions, values in self.blocks(store, rows):
            if not len(taken):
                taken = torch.empty(len(rows), *values.shape[1:])
            taken[positions] = values
        return taken


class PlacedMatrix(Artifact):
    """A matrix for each place, read together as (images, places, width)."""

    places: list[ShardedMatrix]

    def blocks(self, store: Store, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for parts in zip(*(matrix.blocks(store, rows) for matrix in self.places), strict=True):
            yield parts[0][0], torch.stack([values for _, values in parts], 1)

    def take(self, store: Store, rows: Tensor) -> Tensor:
        return torch.stack([matrix.take(store, rows) for matrix in self.places], 1)


class ShardedThumbnails(Artifact):
    shards: list[Ref[Thumbnails]]
    sizes: list[int]

    def jpegs(self, store: Store, rows: Tensor) -> list[bytes]:
        """The files, in the order of `rows`."""
        taken: dict[int, bytes] = {}
        for shard, positions, offsets in _locate(self.sizes, rows):
            files = store.load(self.shards[shard]).table["jpeg"].take(offsets.numpy()).to_pylist()
            taken.update(zip(positions.tolist(), files, strict=True))
        return [taken[position] for position in range(len(rows))]

    def take(self, store: Store, rows: Tensor) -> list[Image.Image]:
        """The images, in the order of `rows`. Each stays compressed until it is used."""
        return [Image.open(io.BytesIO(data)) for data in self.jpegs(store, rows)]


def by_shard(sizes: list[int], rows: Tensor) -> Iterator[tuple[int, list[int], list[int]]]:
    """For each shard that holds any of `rows`: its index, those rows, rising, and their offsets in it."""
    for shard, positions, offsets in _locate(sizes, rows):
        yield shard, rows[positions].tolist(), offsets.tolist()


def photo_shards(digests: Sequence[str]) -> list[list[str]]:
    """Cut image hashes into shards by their leading bits, so that adding or changing an image disturbs one shard."""
    bits = ((len(digests) - 1) // _SHARD).bit_length()
    return [list(shard) for _, shard in groupby(sorted(digests), lambda digest: int(digest[:8], 16) >> (32 - bits))]


def _locate(sizes: list[int], rows: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
    """For each shard that holds any of `rows`: its index, their positions in `rows` and their offsets in it."""
    starts = torch.tensor([0, *sizes]).cumsum(0)
    ordered, positions = rows.long().sort(stable=True)
    bounds = torch.searchsorted(ordered, starts).tolist()
    for shard in range(len(sizes)):
        inside = slice(bounds[shard], bounds[shard + 1])
        if inside.stop > inside.start:
            yield shard, positions[inside], ordered[inside] - starts[shard]
