"""Renaming, merging and banning. Each changes a draft, and returns the edit's line in the history."""

from collections.abc import Sequence

from mcbm.artifacts.concepts import Concept
from mcbm.artifacts.labels import some_of
from mcbm.artifacts.model import ConceptCard
from mcbm.artifacts.run import labelled_locally
from mcbm.errors import InputError
from mcbm.models.backbone.locator import OBJECT, SURROUNDINGS
from mcbm.names import loosely
from mcbm.services.annotator.merging import labels_of_any
from mcbm.services.review.draft import Draft, quoted
from mcbm.services.review.places import check_place, parts_spoken_of, place_read, placed_cards

BACKGROUND = "setting"  # the kind of a concept that describes the surroundings


def ban(draft: Draft, names: Sequence[str], backgrounds: bool) -> str:
    """A bare phrase goes with all its units, and any other name is one unit's."""
    if not names and not backgrounds:
        raise InputError("Name the concepts to ban, or pass --backgrounds.")
    units = {card.name: card.unit for card in map(draft.unit, names) if card}
    sources = draft.find_all(name for name in names if not draft.unit(name))
    around = [card for card, place in placed_cards(draft) if backgrounds and place == SURROUNDINGS]
    if backgrounds:
        looking = {card.source for card in around if card.unit is None}
        live = draft.sources().values()
        found = [source for source in live if draft.concepts[source].kind == BACKGROUND or source in looking]
        if not (found or around or names):
            raise InputError(f"No concept is of the kind {BACKGROUND!r}. Ban any that shows the background by name.")
        sources = list(dict.fromkeys([*sources, *found]))
    before = len(draft.units())
    draft.ban(sources)
    draft.banned_units |= {unit for unit in (*units.values(), *(card.unit for card in around)) if unit is not None}
    if (more := before - len(draft.units()) - len(units)) > 0:
        draft.notes.append(f"Units that went too, named or not: {more}.")
    listed = quoted([*draft.names(sources), *units])
    return f"ban backgrounds{': ' * bool(listed)}{listed}" if backgrounds else f"ban {listed}"


def rename(draft: Draft, old: str, new: str, same_meaning: bool) -> str:
    if card := draft.unit(old):
        return f"rename {card.name!r} to {_name_units(draft, [card], new)!r}"
    source = draft.find(old)
    old, own = draft.concepts[source].name, _named_cards(draft, [source])
    taken = draft.sources().get(loosely(new), source) != source
    if taken and own and not _has_detector(own):
        return f"rename {old!r} to {_name_units(draft, own, new)!r}"
    new = draft.free_name(new, source)
    if new == old:
        raise InputError(f"The concept is called {old!r} already.")
    if loosely(new) == loosely(old):
        draft.reword(source, name=new)
        return f"rename {old!r} to {new!r}"
    if own and not _has_detector(own):
        _check_places(draft, new, own)
    elif len(set(parts_spoken_of(draft, [old, new]))) > 1:  # An LLM's "red wing" may read the whole object.
        check_place(draft, new, old, place_read(draft, source))
    return f"rename {old!r} to {new!r}{_reword(draft, source, new, same_meaning, _has_detector(own))}"


def merge(draft: Draft, names: Sequence[str], name: str | None, same_meaning: bool) -> str:
    for card in map(draft.unit, names):
        if card and card.phrase is None:
            raise InputError(f"{card.name!r} has no phrase to merge. Give it one with `mcbm concepts rename`.")
    members = draft.find_all(names)
    if len(members) < 2:
        raise InputError("Name at least two different concepts to merge. Those that share a phrase count as one.")
    parts, own, entries = [draft.concepts[m] for m in members], _named_cards(draft, members), draft.namesakes(members)
    units = sorted(unit for unit, owner in draft.owners().items() if owner in entries)
    labels = draft.labels_of(members)
    # A phrase that a reviewer gave to a unit has no labels but its audit's.
    labels[:0] = draft.audits_of([m for m in members if not any((shard.concepts == m).any() for shard in labels)])
    places = {place_read(draft, member) for member in members}
    place = places.pop() if len(places) == 1 else OBJECT
    draft.ban(members)
    either = " or ".join(part.name for part in parts)
    wanted, kinds = draft.free_name(name or either), {part.kind for part in parts}
    kind = kinds.pop() if len(kinds) == 1 else ""
    source = draft.append(Concept(name=either, units=units, kind=kind, place=place, merged=True))
    if trusted := [card.unit for card in own if card.unit is not None and card.weak]:
        draft.append(Concept(name=either, units=trusted, place=place, renamed=True))
    draft.add_labels(*labels_of_any(labels, members, source))
    edit = f"merge {quoted(part.name for part in parts)}"
    if loosely(wanted) == loosely(either):
        _require(draft, source, "", _has_detector(own))
        return edit
    check_place(draft, wanted, either, place)
    return f"{edit} as {wanted!r}{_reword(draft, source, wanted, same_meaning, _has_detector(own))}"


def _named_cards(draft: Draft, sources: Sequence[int]) -> list[ConceptCard]:
    return [card for card in draft.layer.concepts if card.source in sources and card.phrase is not None]


def _has_detector(cards: Sequence[ConceptCard]) -> bool:
    return any(card.unit is None for card in cards)


def _check_places(draft: Draft, name: str, units: Sequence[ConceptCard]) -> None:
    """A unit that reads the whole object may respond to any one part of it."""
    for card, place in placed_cards(draft):
        if card in units and place != OBJECT:
            check_place(draft, name, card.name, place)


def _name_units(draft: Draft, cards: Sequence[ConceptCard], name: str) -> str:
    """Give units a phrase, new or not, if it is seen where they fire. Returns the phrase as it is spelt."""
    name = draft.allowed_name(name)
    if (source := draft.sources().get(loosely(name))) is not None:
        name = draft.concepts[source].name
    if cards[0].phrase == name:
        raise InputError(f"{cards[0].name!r} has the phrase {name!r} already.")
    _check_places(draft, name, cards)
    units = [card.unit for card in cards if card.unit is not None]
    place = next(place for card, place in placed_cards(draft) if card.unit == units[0])
    draft.append(Concept(name=name, units=units, renamed=True, place=place))
    now = {card.unit: card for card in draft.checked().concepts}
    for old in cards:
        if (card := now[old.unit]).phrase is None:
            raise _refusal(name, card.doubts[0], "Choose a name that describes its example images.")
        draft.notes.append(f"{old.name!r} is now {card.name!r}.")
        _note_checks(draft, card)
    return name


def _reword(draft: Draft, source: int, name: str, same_meaning: bool, detector: bool) -> str:
    """Give a phrase another name, if it passes its checks under it. Returns a remark for the history."""
    old = draft.concepts[source].name
    draft.reword(source, name=name, renamed=True)
    by_person = any((shard.concepts == source).any() for shard in draft.by_people().values())
    advice = "Choose a name that describes its example images, or add the new concept from a table of labels."
    if by_person and not same_meaning:
        _stop_vouching(draft, source, old)
        draft.notes.append(f"A person labelled it as {old!r}. Those labels still train it, but no longer confirm it.")
        advice = f"If the name means just what a person labelled as {old!r}, pass --same-meaning."
    card = _require(draft, source, advice, detector)
    # A model that did not label the concept has no say where all its answers are alike, and silence is no check.
    local = labelled_locally(draft.labelled().concepts, draft.labels, draft.store)
    if card.unit is None and not card.independent and source not in local:
        raise _refusal(name, "the local model gives the same answer about it on almost every image", advice)
    _note_checks(draft, card)
    if by_person and same_meaning:
        draft.notes.append(
            f"A person's labels for {old!r} count for {name!r}, on your word that the two mean the same."
        )
        return " (same meaning: a person's labels carry over)"
    return ""


def _note_checks(draft: Draft, card: ConceptCard) -> None:
    if card.evidence and card.evidence.auc is not None:
        figure = f": AUC {card.evidence.auc:.2f} on test images"
    else:
        figure = "" if card.support is None else f": seen on {card.support:.0%} of the images where it is found"
    if card.judge:
        draft.notes.append(f"{card.phrase!r} passed its checks against {card.judge}{figure}.")
    draft.notes += [f"A doubt remains: {doubt}." for doubt in card.doubts]


def _require(draft: Draft, source: int, advice: str, detector: bool) -> ConceptCard:
    """The first concept that bears a phrase. One that had its own `detector` must keep it."""
    layer = draft.checked()
    own = [card for card in layer.concepts if card.source == source and (card.unit is None or not detector)]
    if named := [card for card in own if card.phrase is not None]:
        return named[0]
    reason = own[0].doubts[0] if own else next(item.reason for item in layer.dropped if item.source == source)
    raise _refusal(draft.concepts[source].name, reason, advice)


def _refusal(name: str, reason: str, advice: str) -> InputError:
    return InputError(f"{name!r} fails its checks: {reason}. Nothing was changed. {advice}".strip())


def _stop_vouching(draft: Draft, source: int, old: str) -> None:
    """A person's answers about the old name become labels like a model's: they teach, and do not judge."""
    demoted = []
    for place, shard in draft.by_people().items():
        if (own := shard.concepts == source).any():
            draft.labels[place] = draft.store.save(some_of(shard, ~own))
            part = some_of(shard, own)
            update = {"standing": "model", "annotator": f"{shard.annotator} (for {old!r})", "targeted": ~part.random}
            demoted.append(part.model_copy(update=update))
    draft.add_labels(*demoted)
