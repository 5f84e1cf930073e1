"""A concept's clearest training images, marked where it is found on them."""

import functools
import io
import threading
from collections.abc import Callable, Sequence

from PIL import Image
from torch import Tensor

from mcbm.artifacts.model import Gallery, Model
from mcbm.images.batches import as_pixels
from mcbm.models.backbone.runtime import Activations
from mcbm.services.inference.explanation import HeatMap
from mcbm.services.inference.heat_maps import heat
from mcbm.services.inference.render.overlay import DIM, WHOLE, as_jpeg, overlay

See = Callable[[Tensor], Activations]  # from pixels, with all that heat maps need
_REMEMBERED = 256  # concepts, at about 150 kB each


class Examples:
    """Concepts that share a phrase often share whole images too, and differ only in where they look on them."""

    def __init__(self, model: Model, gallery: Callable[[], Gallery], see: See) -> None:
        self._model, self._gallery, self._see = model, functools.cache(gallery), see
        self._marked: dict[int, list[bytes]] = {}  # the longest unused first
        self._marking = threading.Lock()  # A server's queue does not count these passes through the backbone.

    def files(self, concept: int, *, marked: bool) -> list[bytes]:
        if not marked or self._model.locator is None:
            return self._gallery().of(concept)
        with self._marking:
            files = self._marked[concept] = self._marked.pop(concept, []) or self._mark(concept)
            if len(self._marked) > _REMEMBERED:
                del self._marked[next(iter(self._marked))]
        return list(files)

    def _mark(self, concept: int) -> list[bytes]:
        files = []
        for jpeg in self._gallery().of(concept):
            photo = Image.open(io.BytesIO(jpeg))
            heat_map = thumbnail_maps(self._model, self._see, photo, [concept]).get(concept)
            files.append(as_jpeg(overlay(photo, heat_map, WHOLE, DIM)) if heat_map else jpeg)
        return files


def thumbnail_maps(model: Model, see: See, photo: Image.Image, concepts: Sequence[int]) -> dict[int, HeatMap]:
    """The maps that are not blank. A thumbnail is already the backbone's crop, so they cover all of it."""
    maps = heat(model, concepts, see(as_pixels([photo], model.backbone.preprocess.size)), 0)
    if maps is None:
        return {}
    _, rows, columns = maps.shape
    return {
        concept: HeatMap(
            concept_id=concept, name=model.concepts[concept].name, rows=rows, columns=columns, values=values
        )
        for concept, values in zip(concepts, maps.flatten(1).tolist(), strict=True)
        if any(values)
    }
