"""Concepts from a table of true labels."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from mcbm.artifacts.concepts import Concept
from mcbm.artifacts.data import Features
from mcbm.artifacts.labels import UNLABELLED, Labels
from mcbm.errors import InputError
from mcbm.names import loosely
from mcbm.services.review.draft import Draft, quoted
from mcbm.services.review.places import parts_spoken_of
from mcbm.services.review.tables import Attributes, read_attributes
from mcbm.splits import SPLITS

_WHOLE = 0.98  # of a split: with so few images missing, it hardly matters how the rest were chosen
_AS_ACCURATE = 0.005


def add_table(draft: Draft, path: Path, columns: Sequence[str], replace: bool, keep_weak: bool) -> str:
    attributes = read_attributes(path, columns, draft.features)
    labels = _allowed(draft, path, attributes, strict=bool(columns))
    if strays := attributes.strays:
        draft.notes.append(f"Rows left out, as the run lacks their image: {len(strays):,}, from line {strays[0]}.")

    earlier = draft.sources()
    if known := [name for name in labels if loosely(name) in earlier]:
        draft.notes.append(f"The run had {quoted(known)} already. The table's labels now override and judge them.")
    sources = [
        earlier[loosely(name)] if loosely(name) in earlier else draft.append(Concept(name=name, units=[], place=place))
        for name, place in zip(labels, parts_spoken_of(draft, list(labels)), strict=True)
    ]
    values = torch.stack(list(labels.values()), 1)
    draft.add_labels(shard := _shard(values, attributes.rows, sources, draft.features, path.name))
    if not shard.random[draft.features.splits[shard.rows.long()] == SPLITS.index("test")].any():
        draft.notes.append("The table does not cover the test images, so its concepts have no evidence to report.")

    others = [source for source in earlier.values() if source not in sources]
    if replace:
        draft.ban(others, spare=sources)
        draft.banned_units |= {card.unit for card in draft.layer.concepts if card.unit is not None}
    elif not keep_weak:
        _give_way(draft, others, sources)
    layer = draft.checked()
    failed = set(sources) - {card.source for card in layer.concepts if card.phrase and card.independent}
    refusals = [f"{item.name!r}: {item.reason}" for item in layer.dropped if item.source in failed]
    if len(refusals) == len(sources):
        raise InputError(f"No concept in {path} passes its checks, so nothing was changed. {refusals[0]}.")
    if draft.settings.layer.drop_failed:
        draft.notes += [f"Not added, {refusal}." for refusal in refusals]
    return f"add {quoted(attributes.columns)} from {path.name}" + " in place of the other concepts" * replace


def _allowed(draft: Draft, path: Path, attributes: Attributes, strict: bool) -> dict[str, Tensor]:
    """Labels by concept name. A column that the reviewer named is never passed over."""
    labels: dict[str, Tensor] = {}
    refused = dict(attributes.refused)
    for header, concepts in list(attributes.columns.items()):
        if objection := next(filter(None, map(draft.objection, concepts)), None):
            refused[header] = objection
            del attributes.columns[header]
        elif repeated := concepts.keys() & labels.keys():
            raise InputError(f"Two columns of {path} give the concept {min(repeated)!r}. Rename or remove one.")
        else:
            labels |= concepts
    reasons = [f"The column {header!r} is refused: {reason}." for header, reason in refused.items()]
    if reasons and (strict or not labels):
        raise InputError(f"{path}: {' '.join(reasons[:3])} Nothing was changed. Give columns that say what is seen.")
    draft.notes += reasons
    return labels


def _shard(values: Tensor, rows: Tensor, sources: Sequence[int], features: Features, annotator: str) -> Labels:
    """`values` is ternary (rows, sources). A part of a split may have been picked, so only a whole one is random."""
    known, splits = values != UNLABELLED, features.splits[rows].long()
    covered = torch.zeros(len(SPLITS), len(sources)).index_add_(0, splits, known.float())
    whole = covered >= _WHOLE * torch.bincount(features.splits.long(), minlength=len(SPLITS))[:, None]
    images, columns = known.nonzero().T
    return Labels(
        concepts=torch.tensor(sources)[columns].int(),
        rows=rows[images].int(),
        targeted=torch.zeros(len(images), dtype=torch.bool),
        random=whole[splits[images], columns],
        values=values[images, columns],
        annotator=annotator,
        standing="person",
    )


def _give_way(draft: Draft, others: Sequence[int], added: Sequence[int]) -> None:
    """Ban the unnamed concepts, and the weak that only a model has judged, if the model is then as accurate as before.

    What they would add on top is no reason to keep them: it is accuracy under no name, or one that may be false.
    """
    by_person = {i for shard in draft.by_people().values() for i in shard.concepts.unique().tolist()}
    unconfirmed = set(others) - by_person
    weak = [card for card in draft.model.concepts if card.phrase is None or (card.weak and card.source in unconfirmed)]
    if not weak:
        return
    concepts, units, notes = list(draft.concepts), set(draft.banned_units), list(draft.notes)
    # Once every model-labelled concept has gone, their failed siblings say nothing about the names that remain.
    all_gone = all(card in weak or card.source not in unconfirmed for card in draft.model.concepts)
    phrases = [card.source for card in weak if card.unit is None and card.source is not None]
    draft.ban(unconfirmed if all_gone else phrases, spare=[*added, *by_person])
    before = draft.outcome.metrics["model"]["validation"]["accuracy"]
    try:
        if draft.units():  # Those that the head does not use go too, or they would take over.
            unsure = [card for card in draft.checked().concepts if card.phrase is None or card.weak]
            draft.banned_units |= {card.unit for card in unsure if card.unit is not None}
        after = draft.store.load(draft.store.load(draft.build()).outcome).metrics["model"]["validation"]["accuracy"]
    except InputError:  # no concept is left that passes
        after = 0
    if after >= before - _AS_ACCURATE:
        draft.notes.append(f"Weak or unnamed concepts that gave way to the table's: {len(weak)}.")
    else:
        draft.concepts, draft.banned_units, draft.notes = concepts, units, notes
        draft.notes.append(
            f"Weak or unnamed concepts stay ({len(weak)}): without them, validation accuracy is {after:.1%}."
        )
