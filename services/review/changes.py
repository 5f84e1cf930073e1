"""The phrases that an edit gained and lost.

The head picks partly different units after every edit. So a phrase is gained or lost only where the concept layer,
which holds them all, gains or loses it.
"""

from mcbm.artifacts.model import ConceptCard, ConceptLayer


def gained(before: ConceptLayer, after: ConceptLayer) -> list[str]:
    had = _phrases(before)
    return [phrase for phrase in _phrases(after) if phrase not in had]


def lost(before: ConceptLayer, after: ConceptLayer) -> dict[str, str]:
    """Each with the reason."""
    has = _phrases(after)
    return {phrase: _reason(card, after) for phrase, card in _phrases(before).items() if phrase not in has}


def _phrases(layer: ConceptLayer) -> dict[str, ConceptCard]:
    """Each with its first concept, which is its own detector if it has one."""
    phrases: dict[str, ConceptCard] = {}
    for card in layer.concepts:
        if card.phrase is not None:
            phrases.setdefault(card.phrase, card)
    return phrases


def _reason(old: ConceptCard, after: ConceptLayer) -> str:
    for card in after.concepts:
        if card.unit == old.unit and (card.unit is not None or card.source == old.source):
            return f"it is now {card.phrase!r}" if card.phrase else next(iter(card.doubts), "it is now unnamed")
    dropped = next((item for item in after.dropped if item.name == old.phrase and item.source == old.source), None)
    if dropped is None:
        return "this version lacks it"
    return dropped.reason if old.unit is None else "a reviewer removed it"
