"""From image files to features: decoded once, in parallel, while the backbone runs."""

import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mcbm.errors import InputError
from mcbm.images.decode import decode
from mcbm.images.preprocess import Preprocess
from mcbm.models.backbone.locator import Locator
from mcbm.models.backbone.runtime import Backbone

_THUMBNAIL_SIDE = 256


class Seen(NamedTuple):
    digest: str
    features: Tensor  # (width,), or with a locator (places, width)
    thumbnail: bytes


class Failure(NamedTuple):
    digest: str
    reason: str


class _Decoded(NamedTuple):
    digest: str
    pixels: np.ndarray
    thumbnail: bytes


def extract(
    digests: Sequence[str], read: Callable[[str], bytes], backbone: Backbone, locator: Locator | None = None
) -> Iterator[Seen | Failure]:
    """Run the backbone on each file. Those that can be decoded keep their order."""
    preprocess = backbone.spec.preprocess
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        results = pool.map(lambda digest: _decode(digest, read(digest), preprocess), digests)
        while batch := list(itertools.islice(results, 64)):
            yield from (item for item in batch if isinstance(item, Failure))
            if decoded := [item for item in batch if isinstance(item, _Decoded)]:
                pixels = torch.from_numpy(np.stack([item.pixels for item in decoded]))
                features = backbone.run(pixels, locator=locator).inputs
                if not features.isfinite().all():
                    raise InputError("The model gives NaN or infinite features. Check its weights and preprocessing.")
                yield from (Seen(item.digest, row, item.thumbnail) for item, row in zip(decoded, features, strict=True))


def _decode(digest: str, data: bytes, preprocess: Preprocess) -> _Decoded | Failure:
    try:
        pixels = preprocess.pixels(decode(data, preprocess.min_side))
    except InputError as error:
        return Failure(digest, str(error))
    # The thumbnail is the model's own crop, so that no concept is labelled from a part that the model cannot see.
    thumbnail, buffer = Image.fromarray(pixels), io.BytesIO()
    thumbnail.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    thumbnail.save(buffer, "JPEG", quality=92, subsampling=0)
    return _Decoded(digest, pixels, buffer.getvalue())
