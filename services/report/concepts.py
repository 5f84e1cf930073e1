"""The concepts in use, most influential first, with fewer pictures further down."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from mcbm.artifacts.model import ConceptCard, Gallery
from mcbm.services.inference.examples import thumbnail_maps
from mcbm.services.inference.explanation import HeatMap
from mcbm.services.inference.predictor import Predictor
from mcbm.services.inference.render.overlay import DIM
from mcbm.services.report.pictures import LARGE, SMALL, embedded, opened, spotlight

_CARDS, _CARD_PHOTOS = 24, 5
_ROW_PHOTOS, _ALL_ROW_PHOTOS = 3, 528
# A heat map costs a pass through the backbone, so a large one makes fewer: its size stands in for its cost.
_HEAT_MAP_BYTES, _FEWEST_HEAT_MAPS = 1_200_000_000, 6
_PLACED_BYTES, _FEWEST_PLACED = 32_000_000_000, 48  # Concepts with places may share a phrase, and have only this.


class Entry(NamedTuple):
    card: ConceptCard
    influence: float
    photos: list[str]  # clearest first. A card's first is large
    mapped: int  # how many of the photos carry a heat map


class Catalogue(NamedTuple):
    cards: list[Entry]
    rows: list[Entry]  # those that follow the cards


def catalogue(predictor: Predictor, gallery: Gallery, used: list[dict[str, Any]]) -> Catalogue:
    """`used` is rows of `per_concept` in metrics.json."""
    model, shares = predictor.model, {row["concept_id"]: row["influence"] for row in used}
    counts = _photo_counts(len(shares))
    shown = {concept: gallery.of(concept)[:count] for concept, count in zip(shares, counts, strict=True)}
    maps, entries = _heat_maps(predictor, shown), []
    for rank, (concept, jpegs) in enumerate(shown.items()):
        photos = []
        for index, jpeg in enumerate(jpegs):
            side, heat_map = LARGE if rank < _CARDS and not index else SMALL, maps.get((jpeg, concept))
            photos.append(spotlight(opened(jpeg), heat_map, side, DIM) if heat_map else embedded(opened(jpeg), side))
        mapped = sum((jpeg, concept) in maps for jpeg in jpegs)
        entries.append(Entry(model.concepts[concept], shares[concept], photos, mapped))
    return Catalogue(entries[:_CARDS], entries[_CARDS:])


def _photo_counts(concepts: int) -> Sequence[int]:
    """Every row gets one photo before any gets a second."""
    cards = min(concepts, _CARDS)
    rows = concepts - cards
    return [_CARD_PHOTOS] * cards + [min(_ROW_PHOTOS, len(range(row, _ALL_ROW_PHOTOS, rows))) for row in range(rows)]


def _heat_maps(predictor: Predictor, shown: dict[int, list[bytes]]) -> dict[tuple[bytes, int], HeatMap]:
    """By photo and concept. Each concept's first photo comes before any other, and a photo serves all its concepts."""
    model = predictor.model
    if model.locator is None:
        wanted = [(jpegs[0], concept) for concept, jpegs in list(shown.items())[:_CARDS] if jpegs]
        passes = max(_FEWEST_HEAT_MAPS, _HEAT_MAP_BYTES // len(model.backbone_blob))
    else:
        wanted = [(jpegs[i], concept) for i in range(_CARD_PHOTOS) for concept, jpegs in shown.items() if jpegs[i:]]
        passes = max(_FEWEST_PLACED, _PLACED_BYTES // len(model.backbone_blob))
    concepts: dict[bytes, list[int]] = {}
    for jpeg, concept in wanted:
        concepts.setdefault(jpeg, []).append(concept)
    see = partial(predictor.see, maps=True)
    return {
        (jpeg, concept): heat_map
        for jpeg in list(concepts)[:passes]
        for concept, heat_map in thumbnail_maps(model, see, opened(jpeg), concepts[jpeg]).items()
    }
