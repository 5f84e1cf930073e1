"""The images that a unit is named from, as the paper chooses and shows them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from mcbm.artifacts.concepts import Dictionary
from mcbm.artifacts.data import Features
from mcbm.context import Context
from mcbm.models.backbone.runtime import Backbone
from mcbm.models.siglip import region_windows
from mcbm.sampling import find_candidates, without
from mcbm.store import Store

_GRID = 16
_BATCH = 16
_DIMMED = 0.25  # how much light is left where the saliency is 0


class Examples(NamedTuple):
    strong: Tensor  # rows of the unit's strongest training images, strongest first
    inactive: Tensor  # half of them nearest to the strong ones, half at random


def choose_examples(
    features: Features, dictionary: Dictionary, count: int, seed: int, context: Context
) -> list[Examples]:
    """Up to `count` strong and `count` inactive training images for each unit."""
    found = find_candidates(
        features.matrix,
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
    height, width = backbone.spec.preprocess.size
    pixels = np.stack([np.asarray(image.resize((width, height))) for image in images])
    maps = backbone.run(torch.from_numpy(pixels), maps=True).maps
    assert maps is not None
    return maps


def saliency(maps: Tensor, direction: Tensor) -> Tensor:
    """Feature maps (images, width, h, w) to (images, h, w), each scaled to a peak of 1 unless it is all 0."""
    heat = torch.einsum("c,nchw->nhw", direction, maps).relu()
    return heat / heat.amax((1, 2), keepdim=True).clamp(min=1e-12)


def dim(image: Image.Image, heat: Tensor) -> Image.Image:
    light = Image.fromarray((255 * (_DIMMED + (1 - _DIMMED) * heat)).byte().numpy())
    return Image.composite(image, Image.new("RGB", image.size), light.resize(image.size, Image.Resampling.BILINEAR))
