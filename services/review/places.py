"""Where a run's concepts look, and which place a reviewer's name speaks of."""

from mcbm.artifacts.model import ConceptCard
from mcbm.artifacts.places import inspections_in
from mcbm.errors import InputError
from mcbm.models.backbone.locator import OBJECT
from mcbm.names import loosely
from mcbm.services.concept_namer.vocabulary import from_lines
from mcbm.services.concept_namer.vocabulary.parts import places_of
from mcbm.services.review.draft import Draft


def placed_cards(draft: Draft) -> list[tuple[ConceptCard, int]]:
    """Each concept of the layer and the place that it reads; none in a run without places."""
    places = draft.layer.place
    return [] if places is None else list(zip(draft.layer.concepts, places.tolist(), strict=True))


def place_read(draft: Draft, source: int) -> int | None:
    """By a phrase's own detector."""
    own = (place for card, place in placed_cards(draft) if card.source == source and card.unit is None)
    return next(own, draft.concepts[source].place)


def parts_spoken_of(draft: Draft, names: list[str]) -> list[int | None]:
    """For each name, its part or the surroundings. None for the whole object, and where parts have no trusted names."""
    if (inspections := inspections_in(draft.run.embeddings)) is None:
        return [None] * len(names)
    store = draft.store
    book = store.load(store.load(store.load(inspections).grounding).phrasebook)
    assert book.place is not None
    listed: dict[str, int] = {}
    for text, place in zip(map(loosely, book.texts), book.place.tolist(), strict=True):
        listed[text] = place if listed.get(text, place) == place else OBJECT  # "red patch" is listed for every part
    worded = (
        places_of(from_lines([name], book.prompt), book.parts)[0] if _has_words(name) else OBJECT for name in names
    )
    places = [listed.get(loosely(name), place) for name, place in zip(names, worded, strict=True)]
    return [place if place != OBJECT and draft.features.place_names[place] else None for place in places]


def check_place(draft: Draft, name: str, concept: str, read: int | None) -> None:
    """A name may be true of an image by way of another part, and its heat map would then light the wrong one."""
    (spoken,) = parts_spoken_of(draft, [name])
    if spoken is not None and read is not None and spoken != read:
        places = draft.features.place_names
        raise InputError(
            f"{name!r} speaks of the {places[spoken]}, but {concept!r} looks at the {places[read] or 'unnamed part'}. "
            "Nothing was changed. Say what is seen there, or add the new concept from a table of labels."
        )


def _has_words(name: str) -> bool:
    return any(map(str.isalnum, name))
