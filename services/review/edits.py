"""Renaming, merging and banning. Each changes a draft, and returns the edit's line in the history."""

from collections.abc import Sequence

from mcbm.artifacts.concepts import Concept
from mcbm.artifacts.labels import some_of
from mcbm.artifacts.model import ConceptCard
from mcbm.artifacts.run import labelled_locally
from mcbm.errors import InputError
from mcbm.names import loosely
from mcbm.services.annotator.merging import labels_of_any
from mcbm.services.review.draft import Draft, quoted

BACKGROUND = "setting"  # the kind of a concept that describes the surroundings


def ban(draft: Draft, names: Sequence[str], backgrounds: bool) -> str:
    sources = draft.find_all(names)
    if backgrounds:
        live = draft.sources().values()
        found = [source for source in live if draft.concepts[source].kind == BACKGROUND and source not in sources]
        if not found and not sources:
            raise InputError(f"No concept is of the kind {BACKGROUND!r}. Ban any that shows the background by name.")
        sources += found
    if not sources:
        raise InputError("Name the concepts to ban, or pass --backgrounds.")
    draft.ban(sources)
    return f"ban {'backgrounds: ' * backgrounds}{quoted(draft.names(sources))}"


def rename(draft: Draft, old: str, new: str, same_meaning: bool) -> str:
    source = draft.find(old)
    old, new = draft.concepts[source].name, draft.free_name(new, source)
    if new == old:
        raise InputError(f"The concept is called {old!r} already.")
    if loosely(new) == loosely(old):
        draft.change(source, name=new)
        return f"rename {old!r} to {new!r}"
    return f"rename {old!r} to {new!r}{_reword(draft, source, new, same_meaning)}"


def merge(draft: Draft, names: Sequence[str], name: str | None, same_meaning: bool) -> str:
    members = draft.find_all(names)
    if len(members) < 2:
        raise InputError("Name at least two different concepts to merge.")
    parts = [draft.concepts[member] for member in members]
    draft.ban(members)
    either = " or ".join(part.name for part in parts)
    wanted, kinds = draft.free_name(name or either), {part.kind for part in parts}
    source = draft.append(
        Concept(
            name=either,
            units=sorted({unit for part in parts for unit in part.units}),
            kind=kinds.pop() if len(kinds) == 1 else "",
            merged=True,
        )
    )
    draft.add_labels(*labels_of_any(draft.labels_of(members), members, source))
    edit = f"merge {quoted(part.name for part in parts)}"
    if loosely(wanted) == loosely(either):
        _require(draft, source, "")
        return edit
    return f"{edit} as {wanted!r}{_reword(draft, source, wanted, same_meaning)}"


def _reword(draft: Draft, source: int, name: str, same_meaning: bool) -> str:
    """Give a labelled concept another name, if it passes its checks under it. Returns a remark for the history."""
    old = draft.concepts[source].name
    draft.change(source, name=name, renamed=True)
    by_person = any((shard.concepts == source).any() for shard in draft.by_people().values())
    advice = "Choose a name that describes its example images, or add the new concept from a table of labels."
    if by_person and not same_meaning:
        _stop_vouching(draft, source, old)
        draft.notes.append(f"A person labelled it as {old!r}. Those labels still train it, but no longer confirm it.")
        advice = f"If the name means just what a person labelled as {old!r}, pass --same-meaning."
    card = _require(draft, source, advice)
    # A model that did not label the concept has no say where all its answers are alike, and silence is no check.
    if not card.independent and source not in labelled_locally(draft.labelled().concepts, draft.labels, draft.store):
        raise _refusal(name, "the local model gives the same answer about it on almost every image", advice)
    auc = f": AUC {card.evidence.auc:.2f} on test images" if card.evidence and card.evidence.auc is not None else ""
    draft.notes.append(f"{name!r} passed its checks against {card.judge}{auc}.")
    draft.notes += [f"A doubt remains: {doubt}." for doubt in card.doubts]
    if by_person and same_meaning:
        draft.notes.append(
            f"A person's labels for {old!r} count for {name!r}, on your word that the two mean the same."
        )
        return " (same meaning: a person's labels carry over)"
    return ""


def _require(draft: Draft, source: int, advice: str) -> ConceptCard:
    layer = draft.checked()
    for item in layer.dropped:
        if item.source == source:
            raise _refusal(item.name, item.reason, advice)
    return next(card for card in layer.concepts if card.source == source)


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
