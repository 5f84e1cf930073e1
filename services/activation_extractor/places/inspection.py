"""Look at each place of some images with the helper models."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import max_pool2d

from mcbm.artifacts.places import Inspection
from mcbm.context import Context
from mcbm.images.batches import as_pixels
from mcbm.images.colours import memberships
from mcbm.models.backbone.locator import FIRST_PART, OBJECT, SURROUNDINGS
from mcbm.models.backbone.taps import SIDE, resized
from mcbm.models.image_text import image_text
from mcbm.models.part_model import patch_encoder
from mcbm.tasks import Inspect

_AT_ONCE = 64
_PIXELS = 4 * SIDE  # a side
_SPILL = 0.4  # of the colours just outside the object, how much is taken to have been counted as its own


def inspect(task: Inspect, context: Context) -> Inspection:
    device, everyone = context.device, context.store.load(task.thumbnails).images()
    finder, parts = context.store.load(task.finder).to(device), []
    for start in range(0, len(task.offsets), _AT_ONCE):
        images = [everyone[offset] for offset in task.offsets[start : start + _AT_ONCE]]
        masks, seen = finder.find(patch_encoder(task.part_model, device).encode(images).features)
        embeddings = image_text(task.model, device).embed_places(images, masks)
        parts.append((embeddings.half(), colour_shares(images, masks, finder.small).half(), (255 * masks).byte(), seen))
    embeddings, colours, masks, seen = map(torch.cat, zip(*parts, strict=True))
    return Inspection(embeddings=embeddings, colours=colours, masks=masks, seen=seen)


def colour_shares(images: Sequence[Image.Image], masks: Tensor, small: Tensor) -> Tensor:
    """(images, places, colours), for (images, places, cells) masks. `small` is (parts,).

    A cell is coarser than an outline, so the background spills into every place. A small part's cells are mostly its
    neighbours', so only a colour that stands out from the object's own counts for it.
    """
    grids = masks.unflatten(2, (SIDE, SIDE))
    ring = max_pool2d(grids[:, OBJECT, None], 5, 1, 2) * (grids[:, SURROUNDINGS, None] > 0.8)
    weights = resized(torch.cat([grids, ring], 1), [_PIXELS, _PIXELS]).flatten(2)
    pixels = as_pixels(images, (_PIXELS, _PIXELS), Image.Resampling.NEAREST).to(masks.device)
    shares = weights @ memberships(pixels.flatten(1, 2)) / weights.sum(2, keepdim=True).clamp(min=1e-6)
    own = shares[:, :-1] - _SPILL * shares[:, -1:]
    own[:, SURROUNDINGS] = shares[:, SURROUNDINGS]
    own[:, FIRST_PART:] -= small[:, None] * shares[:, OBJECT, None]
    return own.relu()
