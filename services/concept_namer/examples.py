"""The images that a unit is named from: dimmed by saliency as in the paper, or cropped to the unit's place."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from mcbm.artifacts.concepts import Dictionary
from mcbm.artifacts.data import Features
from mcbm.context import Context
from mcbm.images.batches import as_pixels
from mcbm.models.backbone.locator import Locator
from mcbm.models.backbone.runtime import Backbone
from mcbm.models.backbone.taps import SIDE
from mcbm.models.siglip import region_windows
from mcbm.sampling import find_candidates, without
from mcbm.store import Store

_GRID = 16
_BATCH = 16
_LEAST_CROP = 0.45  # of the image's side: a part is hard to tell without some of what is around it
_LEAST_SEEN = 1 / 3  # under which no unit finds anything at a place
_DIMMED = 0.25  # how much light is left where the saliency is 0


class Examples(NamedTuple):
    strong: Tensor  # rows of the unit's strongest training images, strongest first
    inactive: Tensor  # half of them nearest to the strong ones, half at random


def choose_examples(
    features: Features, dictionary: Dictionary, count: int, seed: int, context: Context
) -> list[Examples]:
    """Up to `count` strong and `count` inactive training images for each unit."""
    found = find_candidates(
        features.inputs,
        context.store,
        features.rows("train"),
        dictionary.to(context.device).activations,
        columns=len(dictionary.decoder),
        size=count,
        anchors=count,
        generator=torch.Generator().manual_seed(seed),
        device=context.device,
    )
    examples = []
    for unit in range(len(dictionary.decoder)):
        near = found.near.of(unit)[: count // 2]
        inactive = torch.cat([near, without(found.random.of(unit), near)])[:count]
        examples.append(Examples(found.strong.of(unit), inactive))
    return examples


def highlighted(
    rows: Sequence[Tensor], directions: Tensor, features: Features, backbone: Backbone, store: Store
) -> Iterator[list[Image.Image]]:
    """For each of `directions` (units, width), its `rows` with all but their salient parts dimmed."""
    for start in range(0, len(rows), 256):  # one pass over the thumbnails serves many units
        group = rows[start : start + 256]
        thumbnails = features.thumbnails.take(store, torch.cat(list(group)))
        for offset, unit_rows in enumerate(group):
            images, thumbnails = thumbnails[: len(unit_rows)], thumbnails[len(unit_rows) :]
            heat = saliency(_maps(images, backbone), directions[start + offset])
            yield [dim(*pair) for pair in zip(images, heat, strict=True)]


def at_their_places(
    rows: Sequence[Tensor], places: Tensor, features: Features, backbone: Backbone, store: Store
) -> Iterator[list[Image.Image]]:
    """For each unit, its `rows` cropped to its one of `places`, so that all of them show the same part."""
    assert features.locator is not None
    locator, every = Locator.from_bytes(features.locator, backbone.device), torch.cat(list(rows)).unique()
    images, attention = features.thumbnails.take(store, every), []
    for start in range(0, len(images), _BATCH):
        pixels = as_pixels(images[start : start + _BATCH], backbone.spec.preprocess.size)
        located = backbone.run(pixels, maps=True, locator=locator).located
        attention += list(
            torch.ones(len(pixels), len(features.place_names), SIDE**2) if located is None else located.attention
        )
    for own, place in zip(rows, places.tolist(), strict=True):
        yield [
            cropped(images[i], attention[i][place].view(SIDE, SIDE)) for i in torch.searchsorted(every, own).tolist()
        ]


def cropped(image: Image.Image, attention: Tensor) -> Image.Image:
    """The square around where (rows, columns) `attention` is high, with the rest of it dimmed."""
    if attention.sum() < _LEAST_SEEN:  # its peak would light up some other part
        return dim(image, torch.zeros_like(attention))
    light = (3 * attention / attention.max()).clamp(max=1)
    cells = (light >= 1).nonzero()
    low, high = cells.amin(0) / SIDE, (cells.amax(0) + 1) / SIDE
    side = min(1, max(_LEAST_CROP, float((high - low).max()) + 2 / SIDE))
    top, left = ((low + high - side) / 2).clamp(0, 1 - side).tolist()
    box = left * image.width, top * image.height, min(1, left + side) * image.width, min(1, top + side) * image.height
    return dim(image, light).resize(image.size, Image.Resampling.BICUBIC, box)


def salient_regions(
    rows: Tensor, units: Tensor, directions: Tensor, features: Features, backbone: Backbone, context: Context
) -> Tensor:
    """For each of `rows` and its one of `units`, the embedded region of that image with the most saliency."""
    images, counts = rows.unique(return_counts=True)
    regions, windows = torch.empty_like(rows), region_windows(_GRID)[1:].float()
    each = _each_map(images, features, backbone, context.store)
    for done, (maps, mine) in enumerate(zip(each, rows.argsort().split(counts.tolist()), strict=True)):
        heat = torch.stack([saliency(maps, direction) for direction in directions[units[mine]]])
        regions[mine] = 1 + (interpolate(heat, size=_GRID, mode="bilinear").flatten(1) @ windows.T).argmax(1)
        context.progress.update("Finding where units look", done + 1, len(images))
    return regions


def _each_map(rows: Tensor, features: Features, backbone: Backbone, store: Store) -> Iterator[Tensor]:
    """(1, width, h, w) for each of `rows`, computed in batches so that a GPU is kept busy."""
    for some in rows.split(1024):
        thumbnails = features.thumbnails.take(store, some)
        for start in range(0, len(thumbnails), _BATCH):
            yield from _maps(thumbnails[start : start + _BATCH], backbone).split(1)


def _maps(images: Sequence[Image.Image], backbone: Backbone) -> Tensor:
    maps = backbone.run(as_pixels(images, backbone.spec.preprocess.size), maps=True).maps
    assert maps is not None
    return maps


def saliency(maps: Tensor, direction: Tensor) -> Tensor:
    """Feature maps (images, width, h, w) to (images, h, w), each scaled to a peak of 1 unless it is all 0."""
    heat = torch.einsum("c,nchw->nhw", direction, maps).relu()
    return heat / heat.amax((1, 2), keepdim=True).clamp(min=1e-12)


def dim(image: Image.Image, heat: Tensor) -> Image.Image:
    light = Image.fromarray((255 * (_DIMMED + (1 - _DIMMED) * heat)).byte().numpy())
    return Image.composite(image, Image.new("RGB", image.size), light.resize(image.size, Image.Resampling.BILINEAR))
