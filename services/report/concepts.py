"""The concepts in use, most influential first, with fewer pictures further down."""

from typing import Any, NamedTuple

from PIL import Image

from mcbm.artifacts.model import ConceptCard, Gallery
from mcbm.images.batches import as_pixels
from mcbm.services.inference.explanation import HeatMap
from mcbm.services.inference.heat_maps import heat
from mcbm.services.inference.predictor import Predictor
from mcbm.services.report.pictures import LARGE, SMALL, embedded, opened, spotlight

_CARDS, _ILLUSTRATED = 24, 200
_CARD_PHOTOS, _ROW_PHOTOS = 4, 3
# A heat map costs a pass through the backbone, so a large one makes fewer: its size stands in for its cost.
_HEAT_MAP_BYTES, _FEWEST_HEAT_MAPS = 1_200_000_000, 6


class Entry(NamedTuple):
    card: ConceptCard
    influence: float
    photos: list[str]
    cover: str | None = None  # the clearest example, large
    mapped: bool = False  # whether the cover carries a heat map


class Catalogue(NamedTuple):
    cards: list[Entry]
    rows: list[Entry]  # those that follow the cards


def catalogue(predictor: Predictor, gallery: Gallery, used: list[dict[str, Any]]) -> Catalogue:
    """`used` is rows of `per_concept` in metrics.json."""
    model, shares = predictor.model, {row["concept_id"]: row["influence"] for row in used}
    heat_maps = max(_FEWEST_HEAT_MAPS, _HEAT_MAP_BYTES // len(model.backbone_blob))
    entries = []
    for rank, concept in enumerate(shares):
        photos = [opened(jpeg) for jpeg in gallery.of(concept)] if rank < _ILLUSTRATED else []
        if rank < _CARDS and photos:
            lit = _lit(predictor, concept, photos[0]) if rank < heat_maps else None
            others = [embedded(photo, SMALL) for photo in photos[1 : 1 + _CARD_PHOTOS]]
            cover = lit or embedded(photos[0], LARGE)
            entries.append(Entry(model.concepts[concept], shares[concept], others, cover, lit is not None))
        else:
            small = [embedded(photo, SMALL) for photo in photos[:_ROW_PHOTOS]]
            entries.append(Entry(model.concepts[concept], shares[concept], small))
    return Catalogue(entries[:_CARDS], entries[_CARDS:])


def _lit(predictor: Predictor, concept: int, photo: Image.Image) -> str | None:
    """None where the backbone keeps no positions."""
    activations = predictor.see(as_pixels([photo], predictor.backbone.spec.preprocess.size), maps=True)
    maps = heat(predictor.model, [concept], activations, 0)
    if maps is None or not (grid := maps[0]).any():
        return None
    name, (rows, columns) = predictor.concepts[concept], grid.shape
    values = grid.flatten().tolist()
    return spotlight(photo, HeatMap(concept_id=concept, name=name, rows=rows, columns=columns, values=values))
